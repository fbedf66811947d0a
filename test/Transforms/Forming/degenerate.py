# RUN: %python %s
"""Reductions that lose an input, or a loop, while they are split into atoms."""

import unittest

import numpy as np

from braid_testing.snippets import Snippet, check_all


class Degenerate(unittest.TestCase):
    def test_a_row_times_itself(self):
        body = """%zero = arith.constant dense<0.0> : $r
  %empty = tensor.empty() : tensor<64x1xf16>
  %t = linalg.transpose ins(%a : $a) outs(%empty : tensor<64x1xf16>) permutation = [1, 0]
  %r = linalg.matmul ins(%a, %t : $a, tensor<64x1xf16>) outs(%zero : $r) -> $r"""
        check_all([Snippet(body, [np.ones((1, 64), np.float16)], np.full((1, 1), 64, np.float32))])

    def test_the_sums_of_a_splat_beside_a_product(self):
        body = """%twos = arith.constant dense<2.0> : tensor<3x5xf32>
  %sums = linalg.reduce { arith.addf } ins(%twos : tensor<3x5xf32>) outs(%b : $b) dimensions = [1]
  %r = linalg.matvec ins(%a, %sums : $a, $b) outs(%b : $b) -> $r"""
        a, b = np.arange(9, dtype=np.float32).reshape(3, 3), np.array([1, 2, 3], np.float32)
        check_all([Snippet(body, [a, b], b + a @ (b + 10))])


if __name__ == "__main__":
    unittest.main()
