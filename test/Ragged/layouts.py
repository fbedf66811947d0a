# RUN: %python %s
# RUN: %on_sm_80 %python %s
"""Each way into and out of a ragged value, with a function call in between."""

import unittest

import numpy as np

from braid_testing.harness import check_call, random_array
from braid_testing.kernel import BraidError, Kernel

SOURCE = """
!ints = tensor<?xi64>
!matrix = tensor<?x?xf32>
!cube = tensor<?x?x?xf32>
!matrices = !braid.ragged<?x?xf32>

func.func @transpose(%x: !cube, %heights: !ints, %widths: !ints, %side: index) -> (!cube, !cube) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %padding = arith.constant -7.0 : f32
  %xs = braid.ragged.from_padded %x, %heights, %widths : !cube, !ints, !ints -> !matrices
  %passed = call @pass(%xs) : (!matrices) -> !matrices
  %ys, %stacked = braid.ragged.map ins(%passed : !matrices) {
  ^bb0(%segment: index, %xi: !matrix):
    %height = tensor.dim %xi, %c0 : !matrix
    %width = tensor.dim %xi, %c1 : !matrix
    %empty = tensor.empty(%width, %height) : !matrix
    %yi = linalg.transpose ins(%xi : !matrix) outs(%empty : !matrix) permutation = [1, 0]
    braid.yield %yi, %yi : !matrix, !matrix
  } -> !matrices, !cube
  %count = tensor.dim %x, %c0 : !cube
  %y = braid.ragged.to_padded %ys, %padding sizes(%count, %side, %side) : !matrices, f32 -> !cube
  return %y, %stacked : !cube, !cube
}

func.func private @pass(%xs: !matrices) -> !matrices attributes {no_inline} {
  return %xs : !matrices
}

func.func @move(%x: !matrix, %from: !ints, %to: !ints, %lengths: !ints) -> !matrix {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %xs = braid.ragged.from_spans %x, %from, %lengths : !matrix, !ints, !ints -> !matrices
  %rows = tensor.dim %x, %c0 : !matrix
  %columns = tensor.dim %x, %c1 : !matrix
  %y = braid.ragged.to_spans %xs, %to, %lengths sizes(%rows, %columns)
      : !matrices, !ints, !ints -> !matrix
  return %y : !matrix
}
"""


def ints(*rows):
    return [np.array(row, np.int64) for row in rows]


class Layouts(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.kernel = Kernel(SOURCE)

    def test_padded(self):
        random = np.random.default_rng(0)
        for count in range(8):
            x = random_array(random, (count, 9, 21))
            heights, widths = random.integers(0, 10, count), random.integers(0, 22, count)
            padded = np.full((count, 23, 23), -7.0)
            stacked = np.zeros((count, widths.max(initial=0), heights.max(initial=0)))
            for i, (h, w) in enumerate(zip(heights, widths, strict=True)):
                padded[i, :w, :h] = stacked[i, :w, :h] = x[i, :h, :w].T
            inputs = [x, heights, widths, np.array(23)]
            check_call(self.kernel, inputs, [padded, stacked], ["f32"] * 2, entry="transpose")

    def test_spans(self):
        x = random_array(np.random.default_rng(0), (12, 5))
        expected = np.zeros(x.shape)
        expected[8:12], expected[1:4] = x[2:6], x[4:7]
        inputs = [x, *ints([2, 12, 4], [8, 9, 1], [4, 0, 3])]
        check_call(self.kernel, inputs, [expected], entry="move")

    def test_bad_spans(self):
        for layout, message in (
            (([0, 9], [0, 4], [2, 4]), "span 1 starts at 9 with length 4"),
            (([0, 2**63 - 1], [0, 4], [2, 4]), "span 1 starts at"),
            (([0, -1], [0, 4], [2, 4]), "start 1 is -1"),
            (([0, 4], [0, 4], [2, -4]), "length 1 is -4"),
            (([0], [0, 4], [2, 4]), "1 starts, but 2 lengths"),
            (([0, 4], [3, 0], [2, 4]), "spans 0 and 1 both hold row 3"),
        ):
            with self.assertRaisesRegex(BraidError, message):
                self.kernel.bind([np.ones((12, 5), np.float32), *ints(*layout)], entry="move")()

    def test_bad_lengths(self):
        x = np.ones((2, 3, 4), np.float32)
        for layout, message in (
            (([3, 4], [1, 1], 9), "length 1 is 4, more than the padded 3"),
            (([3], [1, 1], 9), "1 lengths for a batch of 2"),
            (([1, 3], [1, 1], 2), "segment 1 has a size of 3"),
        ):
            with self.assertRaisesRegex(BraidError, message):
                self.kernel.bind([x, *ints(*layout)], outputs=2, entry="transpose")()


if __name__ == "__main__":
    unittest.main()
