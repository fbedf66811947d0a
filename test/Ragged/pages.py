# RUN: %python %s
# RUN: %on_sm_80 %python %s
# RUN: %on_sm_90a %python %s
"""Attention on a cache in pages, and a cache that a call extends."""

import unittest
from pathlib import Path

import numpy as np

from braid_testing import sequences
from braid_testing.harness import check_call, random_array
from braid_testing.kernel import BraidError, Kernel

DECODE = Path(__file__).parents[2] / "tools" / "braid-bench" / "braid_bench" / "decode.mlir"
random = np.random.default_rng(0)

PASSED_ON = """
!pages = tensor<?x?x3xi32>
!ints = tensor<?xi64>
!rows = !braid.ragged<?x3xi32>
func.func @main(%pages: !pages, %table: !ints, %lengths: !ints, %starts: !ints) -> tensor<?xi32> {
  %rows = braid.ragged.from_pages %pages, %table, %lengths starts %starts
      : !pages, !ints, !ints, !ints -> !rows
  %all, %counts = braid.ragged.to_flat %rows : !rows -> tensor<?xi32>, !ints
  return %all : tensor<?xi32>
}"""

EXTEND = """
!cache = tensor<?x8xf32>
func.func @main(%cache: !cache {braid.tied = 0}, %row: tensor<8xf32>, %at: index) -> !cache {
  %new = tensor.insert_slice %row into %cache[%at, 0] [1, 8] [1, 1] : tensor<8xf32> into !cache
  return %new : !cache
}"""


class Pages(unittest.TestCase):
    def test_decoding(self):
        kernel, lengths = Kernel(DECODE), np.array([0, 1, 16, 150, 17, 0], np.int32)
        q, (k, v) = random_array(random, (6, 8, 64)), random_array(random, (2, 9, 16, 8, 64))
        table = random.integers(0, 9, (6, 10), np.int32)
        expected = [
            sequences.attend(q[[i]], *(x[table[i]].reshape(-1, 8, 64)[:n] for x in (k, v)))
            for i, n in enumerate(lengths)
        ]
        table[np.arange(10) * 16 >= lengths[:, None]] = 2**31 - 1
        check_call(kernel, [q, k, v, table, lengths], [np.concatenate(expected)], entry="paged")
        table[3, 9] = 9
        with self.assertRaisesRegex(BraidError, "page 9 of segment 3 is 9"):
            kernel.bind([q, k, v, table, lengths], entry="paged")()

    def test_a_user_that_is_no_map(self):
        kernel, pages = Kernel(PASSED_ON), random_array(random, (4, 5, 3), "i32")
        table, lengths, starts = map(np.array, ([3, 0, 2], [7, 0, 1], [0, 3, 2]))
        expected = np.concatenate([pages[3], pages[0, :2], pages[2, :1]]).ravel()
        check_call(kernel, [pages, table, lengths, starts], [expected], ["i32"], 0)
        check_call(kernel, [pages[:, :0], table, lengths * 0, starts], [expected[:0]], ["i32"], 0)

    def test_a_tied_cache(self):
        kernel, cache, row = (
            Kernel(EXTEND),
            random_array(random, (5, 8)),
            random_array(random, (8,)),
        )
        expected = np.concatenate([cache[:3], [row], cache[4:]])
        check_call(kernel, [cache, row, np.array(3)], [expected], tolerance=0)


if __name__ == "__main__":
    unittest.main()
