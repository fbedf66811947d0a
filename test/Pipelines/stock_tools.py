# RUN: %python %s
"""The manual's recipes take --braid-to-vector's output to a library, serial and with OpenMP."""

import os
import unittest

import numpy as np

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import TARGETS, random_inputs
from braid_testing.stock import StockCall

os.environ["OMP_NUM_THREADS"] = "3"


class Recipes(unittest.TestCase):
    def check(self, graph, shapes=()):
        inputs = random_inputs(graph, shapes)
        (expected,) = graph.evaluate(inputs)
        # With OpenMP, there are more workers than threads.
        for threads in 1, 4:
            call = StockCall(graph.text(), inputs, expected.ndim, TARGETS[-1], threads)
            for _ in range(3):
                np.testing.assert_allclose(call().result(), expected, rtol=1e-4, atol=1e-4)

    def test_causal_attention_of_any_length(self):
        graph = Graph()
        q, k, v = (graph.input([3, None, 20]) for _ in range(3))
        attended = ops.attention(q, k, v, mask=lambda x: ops.band_mask(x, None, 0))
        self.check(graph.returns(attended), [(3, 197, 20)] * 3)

    def test_norm_and_mlp(self):
        graph = Graph()
        x = ops.layer_norm(graph.input([150, 40]), graph.input([40]), graph.input([40]))
        hidden = ops.gelu(ops.einsum("mk,kn->mn", x, graph.input([40, 90])))
        self.check(graph.returns(ops.einsum("mk,kn->mn", hidden, graph.input([90, 33]))))

    def test_convolutions_and_pooling(self):
        graph = Graph()
        x = graph.input([1, 29, 23, 5])
        for shape in (3, 3, 5, 19), (1, 1, 19, 16):
            x = ops.relu(ops.conv(x, graph.input(shape), "nhwc", padding=shape[0] // 2))
        self.check(graph.returns(ops.pool(x, "max", "nhwc", size=3, stride=2, padding=1)))


if __name__ == "__main__":
    unittest.main()
