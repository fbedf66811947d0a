# RUN: %python %s
# RUN: %on_sm_80 %python %s
"""The manual's ragged examples against NumPy, on seeded lengths with zeros among them."""

import unittest

import numpy as np

from braid_testing.harness import EMULATED, TARGETS, check_call, random_array
from braid_testing.kernel import Kernel
from braid_testing.sequences import (
    EXAMPLES,
    attend,
    encoder_layer,
    encoder_weights,
    offsets_of,
    segments,
    softmax,
)


class Examples(unittest.TestCase):
    def cases(self, name, entry=None, rounds=8):
        """Yields a checker again and again, for each target."""
        self.random = np.random.default_rng(0)
        for target in TARGETS:
            kernel = Kernel(EXAMPLES / f"{name}.mlir", target)
            for _ in range(3 if EMULATED else rounds):
                yield lambda inputs, expected, kernel=kernel: check_call(
                    kernel, inputs, [expected], entry=entry or name
                )

    def lengths(self, count=None, longest=150):
        count = self.random.integers(0, 7) if count is None else count
        limits = self.random.choice(
            [3, 20, longest // 6] if EMULATED else [1, 3, 20, longest], count
        )
        return self.random.integers(0, limits).astype(np.int32)

    def cut(self, lengths, dtype=np.int32):
        """Offsets and a count of rows, which may leave rows over at both ends."""
        offsets = offsets_of(lengths, self.random.integers(0, 3), dtype)
        return offsets, offsets[-1] + self.random.integers(0, 3)

    def array(self, *shape):
        return random_array(self.random, shape)

    def test_attention(self):
        for check in self.cases("ragged_attention", rounds=20):
            offsets, rows = self.cut(self.lengths(longest=400))
            q, k, v = (self.array(rows, 8, 64) for _ in range(3))
            expected = np.zeros(q.shape)
            for s in segments(offsets):
                expected[s] = attend(q[s], k[s], v[s])
            check([q, k, v, offsets], expected)

    def test_cached_attention(self):
        for check in self.cases("cached_attention", rounds=15):
            new = self.lengths(longest=40)
            lengths = new + self.lengths(len(new), longest=300)
            offsets, rows = self.cut(new)
            starts = self.random.permutation(len(new)).astype(np.int32) * 350
            q = self.array(rows, 2, 4, 64)
            k, v = np.full((2, len(new) * 350, 2, 64), np.nan, np.float32)
            angles = self.array(350, 32)
            cos, sin = np.cos(angles), np.sin(angles)
            expected = np.zeros(q.shape)
            for s, start, length, count in zip(
                segments(offsets), starts, lengths, new, strict=True
            ):
                span = slice(start, start + length)
                k[span], v[span] = self.array(2, length, 2, 64)
                positions = np.arange(length - count, length)
                low, high = np.split(q[s].reshape(count, 8, 64), 2, -1)
                c, z = cos[positions, None], sin[positions, None]
                turned = np.concatenate([low * c - high * z, high * c + low * z], -1)
                mask = np.where(np.arange(length) <= positions[:, None], 0, -np.inf)
                out = attend(turned, k[span].repeat(4, 1), v[span].repeat(4, 1), mask)
                expected[s] = out.reshape(count, 2, 4, 64)
            check([q, offsets, k, v, starts, lengths, cos, sin], expected)

    def test_encoder_layer(self):
        weights = encoder_weights(np.random.default_rng(1))
        for check in self.cases("encoder_layer", rounds=6):
            offsets, rows = self.cut(self.lengths())
            x = self.array(rows, 512)
            expected = np.zeros(x.shape)
            for s in segments(offsets):
                expected[s] = encoder_layer(x[s], weights)
            check([x, offsets, *weights], expected)

    def test_varied_gemms(self):
        def pack(matrices):
            return np.concatenate([np.zeros(0, np.float32), *(x.ravel() for x in matrices)])

        for check in self.cases("varied_gemms", rounds=25):
            m = self.lengths()
            n, k = self.lengths(len(m)), self.lengths(len(m), longest=700)
            a, b = list(map(self.array, m, k)), list(map(self.array, k, n))
            check([pack(a), pack(b), m, n, k], pack(map(np.matmul, a, b)))

    def test_mixture_of_experts(self):
        for check in self.cases("mixture_of_experts"):
            offsets, rows = self.cut(self.lengths(), np.int64)
            x, experts = self.array(rows, 256), self.array(len(offsets) - 1, 256, 512)
            expected = np.zeros((rows, 512))
            for s, weights in zip(segments(offsets), experts, strict=True):
                expected[s] = x[s].astype(np.float64) @ weights
            check([x, offsets, experts], expected)

    def test_triangular_matmul(self):
        for check in self.cases("triangular", "matmul"):
            offsets = offsets_of(self.lengths())
            order = offsets[-1]
            lower, b = self.array(order, order), self.array(order, self.random.integers(0, 99))
            lower[np.triu_indices(order, 1)] = np.nan
            check([lower, b, offsets], np.tril(lower).astype(np.float64) @ b)

    def test_triangular_add(self):
        for check in self.cases("triangular", "add"):
            offsets = offsets_of(range(1, self.random.integers(1, 200)))
            a, b = self.array(2, offsets[-1])
            check([a, b, offsets], a + b)

    def test_stored_scores(self):
        for check in self.cases("stored_scores"):
            offsets, rows = self.cut(self.lengths())
            q, k = self.array(2, rows, 8, 64) / 3
            scores = (np.einsum("mhk,lhk->hml", q[s], k[s], dtype=float) for s in segments(offsets))
            check([q, k, offsets], np.concatenate([[], *(softmax(x).ravel() for x in scores)]))

    def test_segment_mean(self):
        for check in self.cases("segment_mean"):
            lengths = self.lengths().astype(np.int64)
            x, expected = self.array(len(lengths), 150, 384), np.zeros((len(lengths), 384))
            for i, length in enumerate(lengths):
                expected[i] = x[i, :length].sum(0) / max(length, 1)
                x[i, length:] = np.nan
            check([x, lengths], expected)


if __name__ == "__main__":
    unittest.main()
