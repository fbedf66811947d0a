# RUN: %on_sm_80 %python %s
# RUN: %on_sm_90a %python %s
"""Layouts that ragged kernels are known to get wrong, in the types that tensor cores take."""

import functools
import unittest

import numpy as np

from braid_testing import cuda, ragged
from braid_testing.harness import check_call, random_array
from braid_testing.kernel import BraidError, Kernel
from braid_testing.sequences import EXAMPLES, attend, encoder_weights, offsets_of, segments

GRAPH = ragged.attention("f16", heads=2)
SELF = ragged.map_text(GRAPH)
# The keys and values follow offsets of their own.
CROSS = (
    SELF.replace("%offsets: tensor<?xi32>", "%offsets: tensor<?xi32>, %others: tensor<?xi32>")
    .replace("%arg1, %offsets", "%arg1, %others")
    .replace("%arg2, %offsets", "%arg2, %others")
)
compiled = functools.cache(Kernel)


def operands(rows, shape=(2, 64), element="f16"):
    return list(random_array(np.random.default_rng(0), (3, rows, *shape), element))


def check(kernel, inputs, expected, element="f16"):
    return check_call(kernel, inputs, [expected], [element], 5e-3 if element != "bf16" else 4e-2)[0]


class Attention(unittest.TestCase):
    def check(self, arrays, offsets):
        inputs = [*arrays, np.array(offsets, np.int32)]
        return check(compiled(SELF), inputs, ragged.evaluate_map(GRAPH, inputs))

    def test_seeded_lengths(self):
        random = np.random.default_rng(0)
        for _ in range(6):
            offsets = offsets_of(random.integers(0, random.choice([1, 3, 70, 300], 7)))
            self.check(operands(offsets[-1]), offsets)

    def test_causal_bf16(self):
        graph = ragged.attention("bf16", 1, 128, causal=True)
        inputs = [*operands(470, (1, 128), "bf16"), offsets_of([129, 0, 1, 276, 64])]
        check(Kernel(ragged.map_text(graph)), inputs, ragged.evaluate_map(graph, inputs), "bf16")

    def test_empty_segments_and_rows_outside(self):
        for rows, offsets in [
            (2, [0, 1, 1, 2]),
            (0, [0, 0, 0]),
            (0, [0]),
            (5, [2]),
            (3, []),
            (40, [3, 20, 31]),
        ]:
            self.check(operands(rows), offsets)

    def test_nan_stays_in_its_segment(self):
        arrays = operands(60)
        for x in arrays:
            x[[17, 36]] = np.nan
        result = self.check(arrays, offsets_of([17, 20, 23]))
        self.assertEqual(np.isnan(result).any((1, 2)).nonzero()[0].tolist(), list(range(17, 37)))

    def test_bad_offsets_write_nothing(self):
        for offsets, message in (
            ([0, 7, 5, 10], "offset 2 is"),
            ([0, 4, 11], "offset 2 is"),
            ([-1, 4, 10], "offset 0 is"),
            ([0, -(2**31), 10], "offset 1 is"),
        ):
            # A strided output is written by the runtime's copy, and not by the kernel.
            for order in "CF":
                output = np.full((10, 2, 64), 7, np.float16, order)
                inputs = [*operands(10), np.array(offsets, np.int32)]
                self.assertRaisesRegex(
                    BraidError, message, compiled(SELF).bind(inputs, 0, [output])
                )
                self.assertTrue((output == 7).all())

    def test_a_graph_follows_new_offsets(self):
        inputs = [*operands(200), offsets_of([100, 100, 0])]
        call, stream = compiled(SELF).bind(inputs), cuda.create_stream()
        call.use_status_record()
        with cuda.capture(stream) as replay:
            call.queue(stream)
        for offsets in [0, 3, 150, 200], [0, 9, 8, 200], [5, 5, 190, 191]:
            inputs[3][:] = offsets
            call.upload()
            replay()
            if offsets != sorted(offsets):
                self.assertRaisesRegex(BraidError, "offset 2 is", call.read_status)
                continue
            call.read_status()
            expected = ragged.evaluate_map(GRAPH, inputs)
            np.testing.assert_allclose(call.download()[0], expected, atol=1e-2)

    def test_queries_without_keys_give_zeros(self):
        q, k, v = operands(90)
        offsets = offsets_of([5, 0, 70, 9]), offsets_of([0, 33, 57, 0])
        expected = np.zeros(q.shape)
        for s, t in zip(*map(segments, offsets), strict=True):
            expected[s] = attend(q[s], k[t], v[t])
        self.assertFalse(check(compiled(CROSS), [q, k, v, *offsets], expected)[:5].any())


class Sizes(unittest.TestCase):
    def check_means(self, lengths, emulated):
        """With scores that are all zero, each result is the mean of its segment's values."""
        kernel = compiled(ragged.map_text(ragged.attention("f16", 1, 8)))
        if not emulated and cuda.is_emulated():
            self.skipTest("too large to emulate")
        offsets = offsets_of(lengths)
        v = operands(offsets[-1], (1, 8))[0] + np.float16(2)
        sums = np.diff(np.pad(v.cumsum(0, float), [(1, 0), (0, 0), (0, 0)])[offsets], axis=0)
        expected = np.repeat(sums / np.maximum(lengths, 1)[:, None, None], lengths, 0)
        check(kernel, [np.zeros_like(v), v, v, offsets], expected)

    def test_more_than_65535_segments(self):
        lengths = np.zeros(70000, int)
        lengths[[0, 65535, 65536, 69999]] = 3, 1, 70, 2
        self.check_means(lengths, emulated=True)

    def test_a_million_segments(self):
        self.check_means(np.random.default_rng(0).integers(0, 4, 10**6), emulated=False)

    def test_squared_lengths_past_2_to_the_31(self):
        self.check_means([33000, 3, 33001], emulated=False)


class Layers(unittest.TestCase):
    def test_encoder_layer(self):
        graph, random = ragged.encoder_layer("f16"), np.random.default_rng(0)
        weights = [x.astype(np.float16) for x in encoder_weights(random)]
        inputs = [random_array(random, (40, 512), "f16"), *weights, offsets_of([9, 0, 27], 2)]
        check(Kernel(ragged.map_text(graph)), inputs, ragged.evaluate_map(graph, inputs))

    def test_grouped_gemm_with_an_empty_group(self):
        random, offsets = np.random.default_rng(0), offsets_of([130, 0, 1, 20], 1, np.int64)
        x, experts = (random_array(random, s, "f16") for s in ((153, 256), (4, 256, 512)))
        expected = np.zeros((153, 512))
        for s, weights in zip(segments(offsets), experts, strict=True):
            expected[s] = x[s].astype(np.float64) @ weights
        source = (EXAMPLES / "mixture_of_experts.mlir").read_text().replace("f32", "f16")
        kernel = Kernel(source.replace("@mixture_of_experts", "@main"))
        check(kernel, [x, offsets, experts], expected)


if __name__ == "__main__":
    unittest.main()
