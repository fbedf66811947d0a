# RUN: %python %s
"""Blocks of networks: which kernels they become, and what those compute."""

import re
import unittest

import numpy as np
from helpers import assert_close, normal

import braid


def convolve(x, weight, groups=1):
    """With the padding that keeps the size."""
    side = weight.shape[-1]
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (side // 2,) * 2, (side // 2,) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(x, (side, side), (2, 3))
    pairs = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("nchwrs,kcrs->nkhw", *pair) for pair in pairs], 1)


class InNumPy:
    concat, conv = staticmethod(np.concatenate), staticmethod(convolve)

    @staticmethod
    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    @staticmethod
    def softmax(x):
        weights = np.exp(x - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)


class InBraid:
    concat, sigmoid, softmax = map(staticmethod, (braid.concat, braid.sigmoid, braid.softmax))

    @staticmethod
    def conv(x, weight, groups=1):
        return braid.conv2d(x, weight, padding=weight.shape[-1] // 2, groups=groups)


def weights(*shape):
    return normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


class Graphs(unittest.TestCase):
    def run_both(self, block, x, **options):
        """Returns the stages of each chain, and the plan's text."""
        function = braid.jit(lambda x: block(InBraid, x), threads=1, **options)
        assert_close(function(x), block(InNumPy, x.astype(np.float64)))
        plan = str(function.compile(x).plan)
        return re.findall(r"chain of (.*)", plan), plan

    def test_projections_of_several_widths_are_one_product(self):
        matrices = [weights(n, 24) for n in (48, 16, 16)]
        biases = [normal(len(w)) for w in matrices]

        def attend(f, x):
            q, k, v = (
                (x @ w.T + b).reshape(2, x.shape[1], 2, -1, 8).transpose(0, 2, 3, 1, 4)
                for w, b in zip(matrices, biases, strict=True)
            )
            return f.softmax(q @ k.mT) @ v

        for options in {}, {"dynamic": {"x": [1]}}:
            _, plan = self.run_both(attend, normal(2, 13, 24), **options)
            self.assertIn("n = 80", plan)

    def test_a_gated_mlp_keeps_its_products(self):
        gate, up, down = weights(24, 40), weights(24, 40), weights(40, 24)
        chains, _ = self.run_both(lambda f, x: f.sigmoid(x @ gate) * (x @ up) @ down, normal(9, 24))
        self.assertEqual(sum(chain.count("product") for chain in chains), 3)

    def test_a_rotary_embedding_is_one_stage(self):
        matrix, cos, sin = weights(36, 20), normal(11, 12), normal(11, 12)

        def rotate(f, x):
            q = (x @ matrix.T).reshape(11, 3, 12).swapaxes(0, 1)
            return q * cos + f.concat([-q[..., 6:], q[..., :6]], -1) * sin

        chains, _ = self.run_both(rotate, normal(11, 20))
        self.assertEqual(sum(chain.count("pointwise") for chain in chains), 1)

    def test_an_inverted_residual_copies_nothing(self):
        expand, depthwise = weights(48, 12, 1, 1), weights(48, 1, 3, 3)
        squeeze, excite, project = weights(5, 48), weights(48, 5), weights(12, 48, 1, 1)

        def block(f, x):
            y = f.conv(f.conv(x, expand), depthwise, 48)
            gate = f.sigmoid(y.mean((2, 3)) @ squeeze.T @ excite.T)
            return x + f.conv(y * gate[:, :, None, None], project)

        for images in 1, 2:
            _, plan = self.run_both(block, normal(images, 12, 9, 7))
            # A padded copy would have loops of these extents.
            self.assertNotIn("= 11", plan)

    def test_branches_groups_and_slices(self):
        stem, last = weights(16, 3, 3, 3), weights(10, 40, 1, 1)
        left, right = weights(8, 16, 1, 1), weights(24, 16, 1, 1)
        dense, grouped = weights(9, 8, 3, 3), weights(24, 4, 3, 3)

        def block(f, x):
            y = f.conv(x, stem)
            parts = [f.conv(f.conv(y, left), dense), f.conv(f.conv(y, right), grouped, 6)]
            return f.conv(f.concat([*parts, y[:, 2:9]], 1), last)

        for images in 1, 2:
            self.run_both(block, normal(images, 3, 7, 6))


if __name__ == "__main__":
    unittest.main()
