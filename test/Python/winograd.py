# RUN: %python %s
"""Winograd's algorithm against a direct sum in float64."""

import os
import unittest
from unittest import mock

import numpy as np
from helpers import normal

import braid


def convolve(x, weight, padding):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *[(n, n) for n in padding]])
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    with np.errstate(invalid="ignore"):
        return (windows[:, None] * weight[None, :, :, None, None]).sum((2, 5, 6))


def make_layer(weight, padding):
    return braid.jit(lambda x: braid.conv2d(x, weight, padding=padding))


def count_rewritten(kernel):
    """Only such a chain has two batch loops of four places."""
    return str(kernel.plan).count("b = 4, b2 = 4")


@mock.patch.dict(os.environ, BRAID_WINOGRAD="1")
class Forced(unittest.TestCase):
    def check(self, function, x, expected, count=1):
        self.assertEqual(count_rewritten(function.compile(x)), count)
        size = np.median(np.abs(expected[np.isfinite(expected)]))
        np.testing.assert_allclose(function(x), expected, rtol=1e-4, atol=1e-4 * size + 1e-5)

    def test_sizes_and_padding(self):
        for shape, features, padding in [
            ((1, 16, 8, 6), 32, (1, 1)),
            ((3, 19, 7, 10), 21, (0, 2)),
            ((2, 3, 4, 5), 2, (0, 0)),
        ]:
            with self.subTest(shape=shape):
                x, w = normal(*shape), normal(features, shape[1], 3, 3)
                layer = make_layer(w, padding)
                self.check(layer, x, convolve(x, w, padding))

    def test_a_residual_block_on_any_number_of_odd_images(self):
        first, second = normal(2, 18, 18, 3, 3) / 9
        last, bias = normal(9, 18, 1, 1), normal(18)

        @braid.jit(dynamic={"x": [0]})
        def block(x):
            y = braid.relu(braid.conv2d(x, first, bias, padding=1))
            return braid.conv2d(braid.relu(braid.conv2d(y, second, padding=1) + y), last)

        for images in 1, 3:
            x = normal(images, 18, 7, 5)
            y = np.maximum(convolve(x, first, (1, 1)) + bias[:, None, None], 0)
            y = np.maximum(convolve(y, second, (1, 1)) + y, 0)
            self.check(block, x, np.einsum("nchw,kc->nkhw", y, last[:, :, 0, 0]), count=2)

    def test_values_that_are_not_finite(self):
        x, w = normal(2, 17, 9, 8), normal(19, 17, 3, 3)
        x[0, 3, 0, 0] = x[0, 5, 4, 4] = np.inf
        x[0, 6, 5, 5], x[1, 16, 8, 7] = -np.inf, np.nan
        # An infinite weight also meets the padding.
        w[18, 2, 0, 1] = np.inf
        layer = braid.jit(lambda x: braid.relu(braid.conv2d(x, w, padding=1)))
        self.check(layer, x, np.maximum(convolve(x, w, (1, 1)), 0))

    def test_only_the_transform_overflows(self):
        x, w = np.full((1, 2, 6, 6), 3e38, np.float32), np.abs(normal(16, 2, 3, 3)) / 1000
        self.check(make_layer(w, 0), x, convolve(x, w, (0, 0)))


class Chosen(unittest.TestCase):
    def test_the_variable_turns_it_off(self):
        x, w = normal(1, 64, 28, 28), normal(64, 64, 3, 3)
        for setting, count in ("", 1), ("0", 0):
            with mock.patch.dict(os.environ, BRAID_WINOGRAD=setting):
                layer = make_layer(w, 1)
                self.assertEqual(count_rewritten(layer.compile(x)), count)

    def test_the_filter_is_not_transformed_in_the_predicted_time(self):
        plan = make_layer(normal(128, 128, 3, 3), 1).compile(normal(1, 128, 14, 14)).plan
        self.assertEqual(len(plan.chains), str(plan).count("chain of") - 1)

    @mock.patch.dict(os.environ, BRAID_WINOGRAD="yes")
    def test_a_bad_setting(self):
        with self.assertRaisesRegex(ValueError, "BRAID_WINOGRAD is 'yes'"):
            braid.jit(lambda x: x @ x)(normal(2, 2))


if __name__ == "__main__":
    unittest.main()
