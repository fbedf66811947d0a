# RUN: %python %s
"""Layouts that ragged libraries are known to get wrong."""

import unittest

import numpy as np

from braid_testing.harness import check_call, random_array
from braid_testing.kernel import BraidError, Kernel
from braid_testing.sequences import EXAMPLES, attend, offsets_of, segments

SELF = (EXAMPLES / "ragged_attention.mlir").read_text().replace("@ragged_attention", "@main")
# The keys and values follow offsets of their own.
CROSS = (
    SELF.replace("%offsets: tensor<?xi32>", "%offsets: tensor<?xi32>, %others: tensor<?xi32>")
    .replace("%k, %offsets", "%k, %others")
    .replace("%v, %offsets", "%v, %others")
    .replace("%square =", "%keys = tensor.dim %ki, %c0 : !rows\n%square =")
    .replace("(%length, %length)", "(%length, %keys)")
)
# One head of size 1.
THIN = SELF.replace("8x64", "1x1").replace("<8x?", "<1x?")


def operands(*shape):
    return list(random_array(np.random.default_rng(0), (3, *shape)))


def expect(q, k, v, offsets, others=None):
    expected = np.zeros(q.shape)
    keys = segments(offsets if others is None else others)
    for s, t in zip(segments(offsets), keys, strict=True):
        expected[s] = attend(q[s], k[t], v[t])
    return [expected]


class Attention(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.kernel = Kernel(SELF)

    def check(self, rows, offsets):
        inputs = [*operands(rows, 8, 64), np.array(offsets, np.int32)]
        check_call(self.kernel, inputs, expect(*inputs))

    def test_empty_segments(self):
        self.check(2, [0, 1, 1, 2])
        self.check(0, [0, 0, 0])

    def test_batch_of_none(self):
        self.check(0, [0])
        self.check(5, [2])
        self.check(3, [])

    def test_rows_outside_the_offsets_are_zero(self):
        self.check(40, [3, 20, 31])

    def test_nan_stays_in_its_segment(self):
        inputs = [*operands(60, 8, 64), offsets_of([17, 20, 23])]
        for x in inputs[:3]:
            x[[17, 36]] = np.nan
        (result,) = check_call(self.kernel, inputs, expect(*inputs))
        self.assertEqual(np.isnan(result).any((1, 2)).nonzero()[0].tolist(), list(range(17, 37)))

    def test_bad_offsets_write_nothing(self):
        q, k, v = operands(10, 8, 64)
        for offsets, message in (
            ([0, 7, 5, 10], "offset 2 is"),
            ([0, 4, 11], "offset 2 is"),
            ([-1, 4, 10], "offset 0 is"),
            ([0, -(2**31), 10], "offset 1 is"),
        ):
            # The offsets turn bad only after the sizes were asked for.
            given = np.zeros(len(offsets), np.int32)
            call = self.kernel.bind([q, k, v, given])
            given[:] = offsets
            call.outputs[0].fill(7)
            self.assertRaisesRegex(BraidError, message, call)
            self.assertTrue((call.outputs[0] == 7).all())

    def test_scratch_does_not_follow_the_longest(self):
        def scratch(lengths):
            x = np.zeros((sum(lengths), 8, 64), np.float32)
            return self.kernel.bind([x, x, x, offsets_of(lengths)], 2).scratch.size

        self.assertLess(scratch([4096] + [8] * 127), 2 * scratch([40] * 128) + 2**20)


class CrossAttention(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.kernel = Kernel(CROSS)

    def test_queries_without_keys_give_zeros(self):
        inputs = [*operands(90, 8, 64), offsets_of([5, 0, 70, 9]), offsets_of([0, 33, 57, 0])]
        (result,) = check_call(self.kernel, inputs, expect(*inputs))
        self.assertFalse(result[:5].any())

    def test_counts_must_agree(self):
        inputs = [*operands(9, 8, 64), offsets_of([4, 5]), offsets_of([9])]
        with self.assertRaisesRegex(BraidError, "2 segments, but operand 1 has 1"):
            self.kernel.bind(inputs)()


class Sizes(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.kernel = Kernel(THIN)

    def check_means(self, lengths):
        """With scores that are all zero, each result is the mean of its segment's values."""
        offsets = offsets_of(lengths)
        v = operands(offsets[-1], 1, 1)[0] + 2
        sums = np.diff(np.concatenate([[0], v.cumsum(dtype=float)])[offsets])
        expected = np.repeat(sums / np.maximum(lengths, 1), lengths).reshape(v.shape)
        (result,) = self.kernel.bind([np.zeros_like(v), v, v, offsets])()
        np.testing.assert_allclose(result, expected, atol=1e-4)

    def test_a_million_segments(self):
        self.check_means(np.random.default_rng(0).integers(0, 4, 10**6))

    def test_squared_lengths_past_2_to_the_31(self):
        self.check_means([33000, 3, 33001])


if __name__ == "__main__":
    unittest.main()
