# RUN: %on_sm_80 %python %s
"""Activations that a GPU computes without a division are right over the whole range of f32."""

import math
import unittest

import numpy as np

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.kernel import Kernel

SIZES = np.concatenate([np.logspace(-37, 38, 600), np.linspace(0, 12, 1200), [np.inf, np.nan]])
VALUES = np.concatenate([SIZES, -SIZES]).astype(np.float32)
ERF = np.vectorize(math.erf, otypes=[np.float64])


def erf(x):
    return ops.pointwise([x], "%r = math.erf %a : $t", ERF)


class Activations(unittest.TestCase):
    def check(self, function, absolute):
        graph = Graph()
        graph.returns(function(graph.input(VALUES.shape)))
        with np.errstate(all="ignore"):
            (expected,) = graph.evaluate([VALUES])
        (actual,) = Kernel(graph.text()).bind([VALUES])()
        np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=absolute)

    def test_erf_and_tanh_keep_their_relative_error_near_zero(self):
        self.check(erf, absolute=0)
        self.check(ops.tanh, absolute=0)

    def test_gelu(self):
        self.check(ops.gelu, absolute=5e-7)

    def test_silu(self):
        self.check(ops.silu, absolute=1e-9)


if __name__ == "__main__":
    unittest.main()
