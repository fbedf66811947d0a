# RUN: %python %s
"""`--braid-unpad` on ordinary linalg, against NumPy on the padded batch."""

import itertools
import subprocess
import unittest

import numpy as np
from helpers import assert_close, normal, softmax

import braid

HEADS, SIZE, LONGEST = 2, 5, 40
WIDTH = HEADS * SIZE
WEIGHTS = {
    "embedding": normal(30, WIDTH),
    "places": normal(LONGEST, WIDTH),
    "relative": normal(2 * LONGEST, HEADS),
    "qkv": normal(2, 3, WIDTH, WIDTH) / 3,
    "up": normal(WIDTH, 7),
}


class Exact:
    """The same names on NumPy's arrays."""

    where, arange, concat, tanh = map(staticmethod, (np.where, np.arange, np.concatenate, np.tanh))
    softmax = staticmethod(softmax)


MASKS = {
    "select": lambda b, scores, mask: b.where(mask != 0, scores, -np.inf),
    "add": lambda b, scores, mask: scores + b.where(mask == 0, -np.inf, 0.0),
    "finite": lambda b, scores, mask: scores + (1.0 - mask.astype("float32")) * -1e4,
}


def encode(b, ids, mask, w, hide="select", extra="", between=lambda b, x, mask: x):
    batch, length = ids.shape
    x = w["embedding"][ids] + w["places"][:length]
    rows, columns = b.arange(length)[:, None], b.arange(length)
    for layer in range(2):
        q, k, v = (
            (x @ w["qkv"][layer][i]).reshape(batch, length, HEADS, SIZE).swapaxes(1, 2)
            for i in range(3)
        )
        scores = q @ k.mT * 0.3
        if extra == "relative":
            scores = scores + w["relative"][columns - rows + LONGEST].transpose(2, 0, 1)
        if extra in ("causal", "window"):
            scores = scores + b.where(
                (columns <= rows) if extra == "causal" else (abs(columns - rows) < 3), 0.0, -300.0
            )
        weights = b.softmax(MASKS[hide](b, scores, mask[:, None, None, :]))
        x = between(b, b.tanh(x + (weights @ v).swapaxes(1, 2).reshape(batch, length, WIDTH)), mask)
    return x @ w["up"]


def shift(b, x, _mask=None):
    return x + b.concat([x[:, 1:], x[:, :1]], 1)


def make_masks(batch, length, seed):
    """Right, left and with holes. Each sequence keeps a position."""
    draw = np.random.default_rng(seed)
    right = np.arange(length) < draw.integers(1, length + 1, (batch, 1))
    return [x.astype(np.int64) for x in (right, right[:, ::-1], draw.permuted(right, axis=1))]


class Unpad(unittest.TestCase):
    def check(self, model, shapes, skip=False, dynamic=False, zeroed=None):
        """Returns whether any attention is ragged."""
        axes = {"ids": [0, 1]} if dynamic else {}

        def run(ids, mask, w):
            return model(braid, ids, mask.reshape(-1).reshape(*ids.shape) if dynamic else mask, w)

        function = braid.jit(run, dynamic={**axes, "mask": [0, 1]} if dynamic else None).bind(
            w=WEIGHTS
        )
        ids = np.zeros(shapes[0], np.int64)
        text = function.mlir_with_weights(ids, ids)
        kernel = braid.compile(
            text.replace(" {\n", " attributes {braid.skip_padding} {\n", 1) if skip else text
        )
        exact = {name: x.astype(np.float64) for name, x in WEIGHTS.items()}
        for seed, shape in enumerate(shapes):
            for mask in make_masks(*shape, seed):
                ids = np.random.default_rng(seed).integers(0, 30, shape)
                expected = model(Exact, ids, mask, exact)
                if skip if zeroed is None else zeroed:
                    expected = expected * mask[..., None]
                assert_close(kernel(ids, mask), expected)
        return self.is_ragged(text, skip)

    def is_ragged(self, text, skip):
        option = "--braid-unpad" + "=skip-padding" * skip
        done = subprocess.run(
            ["braid-opt", option], input=text, capture_output=True, text=True, check=True
        )
        self.remarks = done.stderr
        return "braid.ragged.map" in done.stdout

    def test_masks_and_tables(self):
        cases = zip(
            itertools.cycle(MASKS),
            ["", "relative", "causal", "window"],
            [(3, 17), (5, 2), (1, 9), (4, 33)],
        )
        for hide, extra, shape in cases:
            with self.subTest(hide=hide, extra=extra):
                self.assertTrue(
                    self.check(lambda *x, a=hide, b=extra: encode(*x, a, b), [shape], skip=True)
                )

    def test_one_kernel_for_all_sizes(self):
        shapes = [(2, 3), (1, 1), (7, 40), (33, 5)]
        self.assertTrue(
            self.check(lambda *x: encode(*x, "add", "relative"), shapes, skip=True, dynamic=True)
        )

    def test_pooling_needs_no_option(self):
        def mean(b, ids, mask, w):
            return (encode(b, ids, mask, w) * mask[..., None].astype("float32")).sum(1) / mask.sum(
                1
            )[:, None]

        def largest(b, ids, mask, w):
            return b.where(mask[..., None] != 0, encode(b, ids, mask, w), -1e9).max(1)

        def ends(b, ids, mask, w):
            x = encode(b, ids, mask, w)
            return x[:, 0] + x[:, -1]

        for model in mean, largest, ends:
            with self.subTest(model.__name__):
                self.assertTrue(self.check(model, [(3, 11)]))

    def test_a_finite_mask_needs_the_option(self):
        self.assertFalse(self.check(lambda *x: encode(*x, "finite")[:, 0], [(3, 6)]))

    def test_wanted_padding_is_computed(self):
        self.assertFalse(self.check(encode, [(3, 6)]))
        self.assertIn("the padded positions of a result are wanted", self.remarks)
        self.assertFalse(self.check(lambda *x: encode(*x).sum(1), [(3, 6)]))

    def test_mixing_positions_keeps_the_padding(self):
        self.assertFalse(
            self.check(lambda *x: encode(*x, between=shift), [(3, 6)], skip=True, zeroed=False)
        )
        self.assertRegex(self.remarks, r"remark: padding is computed: 'tensor.\w+' may carry")

    def test_mixing_zeros_does_not(self):
        def masked_shift(b, x, mask):
            return shift(b, x * mask[..., None].astype("float32"))

        def model(b, ids, mask, w):
            return encode(b, ids, mask, w, between=masked_shift)

        self.assertTrue(self.check(model, [(3, 6)], zeroed=False))

    def test_another_mask_keeps_its_padding(self):
        def model(b, ids, mask, w):
            return encode(b, ids, mask, w) + encode(b, ids, ids * 0 + 1 + mask, w)

        self.check(model, [(3, 6)], skip=True, zeroed=False)

    def test_sequences_without_a_token(self):
        def run(ids, mask, w):
            return encode(braid, ids, mask, w)

        ids = np.ones((3, 4), np.int64)
        text = braid.jit(run).bind(w=WEIGHTS).mlir_with_weights(ids, ids)
        kernel = braid.compile(text.replace(" {\n", " attributes {braid.skip_padding} {\n", 1))
        for mask in ids * 0, ids * [[0], [1], [0]]:
            assert_close(kernel(ids, mask), encode(Exact, ids, ids, WEIGHTS) * mask[..., None])


if __name__ == "__main__":
    unittest.main()
