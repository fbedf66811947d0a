# RUN: %python %s
"""The expression layer and the ready-made chains, against NumPy in float64."""

import itertools
import math
import unittest

import numpy as np
from helpers import assert_close, attention, count, logged, normal, ragged_attention, softmax

import braid

erf = np.vectorize(math.erf, otypes=[float])


def gelu(x):
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def wide(*arrays):
    return [x.astype(np.float64) for x in arrays]


class Ops(unittest.TestCase):
    def test_what_numpy_spells_alike(self):
        def function(x, y, ids):
            return [
                x * 2 - y / 3 + 1,
                -(abs(x) ** 3) + abs(y) ** 1.7 - 1 / abs(x) ** 0.5,
                (x > 0) & ~(y <= 0.5) | (x == y),
                x[1:, ::2, -3:],
                x[-1, ..., None, 2],
                x[:, 7:],
                x[ids],
                x.reshape(-1, 10).T,
                x.reshape(2, -1, 1, 3),
                x.transpose(2, 0, 1).sum((0, 2)),
                x.max(1, keepdims=True) + x.mean(-1, keepdims=True) + x.sum(),
                (ids * ids - 3).sum(0),
                (4 * x).astype(np.int32),
                x.mT @ x,
                y @ x.swapaxes(1, 2),
            ]

        ids = np.array([[0, -1, 1], [1, 1, -2]])
        for dynamic in {}, {"x": [0, 1], "ids": [1]}:
            compiled = braid.jit(function, dynamic=dynamic)
            for shape in [(3, 5, 6), (2, 10, 6)][: 1 + bool(dynamic)]:
                x, y = normal(*shape), normal(6)
                results = zip(compiled(x, y, ids), function(*wide(x, y), ids), strict=True)
                for number, (actual, expected) in enumerate(results):
                    with self.subTest(dynamic=dynamic, shape=shape, number=number):
                        self.assertEqual(actual.dtype.kind, expected.dtype.kind)
                        assert_close(actual, expected)

    def test_functions(self):
        @braid.jit
        def function(x, gain):
            return {
                "exp": braid.exp(x) + braid.log(abs(x)) + braid.sqrt(abs(x)) + braid.tanh(x),
                "gates": braid.relu(x) + braid.sigmoid(x) + braid.silu(x) + braid.gelu(x),
                "softmax": braid.softmax(x, 0),
                "norm": braid.layer_norm(x, gain, 1),
                "where": braid.where(braid.arange(19) < 4, braid.minimum(x, 0), -math.inf),
                "concat": braid.concat([x, gain[None], x[:2]]),
                "einsum": braid.einsum("...k,k->...", x, gain) + braid.einsum("mk->m", x),
            }

        x, gain = normal(7, 19), normal(19)
        results = function(x, gain)
        x, gain = wide(x, gain)
        sigmoid = 1 / (1 + np.exp(-x))
        centred = x - x.mean(-1, keepdims=True)
        expected = {
            "exp": np.exp(x) + np.log(abs(x)) + np.sqrt(abs(x)) + np.tanh(x),
            "gates": np.maximum(x, 0) + sigmoid + x * sigmoid + gelu(x),
            "softmax": softmax(x.T).T,
            "norm": centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + 1,
            "where": np.where(np.arange(19) < 4, np.minimum(x, 0), -np.inf),
            "concat": np.concatenate([x, gain[None], x[:2]]),
            "einsum": x @ gain + x.sum(1),
        }
        self.assertEqual(results.keys(), expected.keys())
        for name in expected:
            with self.subTest(name):
                assert_close(results[name], expected[name])

    def test_convolution_chain(self):
        def convolve(x, w, stride, padding):
            x = np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
            windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
            return np.einsum("nchwrs,fcrs->nfhw", windows[:, :, ::stride, ::stride], w)

        x, first, second = normal(2, 5, 11, 9), normal(9, 5, 3, 3), normal(10, 9, 1, 1)

        @braid.jit
        def chain(x):
            return braid.conv2d(braid.relu(braid.conv2d(x, first, stride=2, padding=1)), second)

        assert_close(
            chain(x), convolve(np.maximum(convolve(*wide(x, first), 2, 1), 0), second, 1, 0)
        )

    def test_compiles_once_for_each_kind_of_call(self):
        traces = []

        @braid.jit(dynamic={"x": [0]})
        def scale(x, factor=2):
            traces.append(factor)
            return x * factor

        for rows in 3, 0, 17, 3:
            x = np.arange(rows)
            assert_close(scale(x), 2 * x)
            self.assertEqual(scale(x, factor=2.0).dtype, np.float32)
        self.assertEqual(traces, [2, 2.0])

    def test_mistakes(self):
        x = normal(3, 4)
        leaked = []
        braid.jit(lambda x: leaked.append(x) or x).mlir(x)
        for function, error, text in [
            (lambda x: x @ x, ValueError, "inner sizes differ"),
            (lambda x: x + x.T, ValueError, r"\[3, 4\] and \[4, 3\] cannot be broadcast"),
            (lambda x: x.reshape(5, -1), ValueError, "cannot reshape"),
            (lambda x: x[3], IndexError, "index 3"),
            (lambda x: x if x.sum() > 0 else -x, TypeError, "use braid.where"),
            (lambda x: braid.einsum("ab,bc", x, x), ValueError, "cannot read"),
            (lambda x: x + leaked[0], ValueError, "outside the function"),
            (lambda x: None, TypeError, "expected tensors"),
            (lambda x: x[braid.segment()], TypeError, "no argument is ragged"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(error, text):
                braid.jit(function)(x)
        with self.assertRaisesRegex(TypeError, "known only at run time"):
            braid.jit(lambda x: x[: min(x.shape[0], 2)], dynamic={"x": [0]})(x)
        with self.assertRaisesRegex(ValueError, "in argument 'ids' is out of range"):
            braid.jit(lambda x, ids: x[ids])(x, np.array([0, 3]))
        with self.assertRaisesRegex(ValueError, "argument 'a' must equal .* argument 'b'"):
            braid.jit(lambda a, b: a + b, dynamic={"a": [0], "b": [0]})(x, x[:2])


class Edges(unittest.TestCase):
    def test_dynamic_indices(self):
        def function(x, y):
            n = y.shape[0]
            return x[n - 8], x[:, -n // 4], x[n - 8 :], x[: 4 - n, n // (n - 20) :], x[: 10**30]

        x = normal(6, 5)
        for axes in [], [0, 1]:
            compiled = braid.jit(function, dynamic={"x": axes, "y": [0]})
            for y in map(normal, [2, 7, 8, 13]):
                for actual, expected in zip(compiled(x, y), function(x, y), strict=True):
                    np.testing.assert_array_equal(actual, expected, strict=True)
            for y in map(normal, [1, 14]):
                with self.assertRaisesRegex(ValueError, r"y.shape\[0\].* is outside axis 0"):
                    compiled(x, y)
        last = braid.jit(lambda x: x[-1], dynamic={"x": [0]})
        self.assertRaisesRegex(ValueError, "index -1 is outside axis 0", last, x[:0])
        self.assertRaisesRegex(TypeError, "True is a bool", braid.jit(lambda x: x[True]), x)

    def test_indices_in_a_segment(self):
        x, table = normal(9, 2), normal(3, 2)
        function = braid.jit(lambda rows, table: rows[-1] + table[-1 - braid.segment()])
        result = function(braid.Ragged(x, np.array([0, 4, 9])), table)
        assert_close(result, x[[3, 8]] + table[[2, 1]])
        for offsets, index in ([0, 4, 4], "-1 is"), ([0, 1, 2, 3, 4], ".*segment"):
            with self.assertRaisesRegex(ValueError, f"index {index}"):
                function(braid.Ragged(x, np.array(offsets)), table)

    def test_empty_arrays(self):
        def function(x, y, ids):
            return [
                x[0],
                x[1:, 2:],
                x[:, :4].sum(1),
                x.T[ids],
                y[ids],
                x[np.array([2, -1])],
                x @ x.T + 1,
                x.T @ y,
                x.reshape(0, 7),
                y[:0].reshape(2, 0),
            ]

        inputs = normal(3, 0), normal(3, 4), np.zeros(0, int)
        for dynamic in {}, {"x": [0], "ids": [0]}, {"x": [0, 1], "y": [1], "ids": [0]}:
            results = braid.jit(function, dynamic=dynamic)(*inputs)
            for actual, expected in zip(results, function(*inputs), strict=True):
                np.testing.assert_array_equal(actual, expected, strict=True)
        with self.assertRaisesRegex(ValueError, "out of range for a size of 0"):
            braid.jit(lambda x, ids: x[ids])(normal(0, 3), np.zeros(1, int))
        with self.assertRaisesRegex(ValueError, "cannot reshape"):
            braid.jit(lambda x: x.reshape(0, 2), dynamic={"x": [0]})(normal(3, 2))

    def test_sizes_must_fit_their_dtype(self):
        function = braid.jit(lambda x: braid.minimum(x, x.shape[0]), dynamic={"x": [0]})
        self.assertEqual(function(np.full(127, 9, np.int8))[0], 9)
        with self.assertRaisesRegex(ValueError, "does not fit in int8"):
            function(np.full(128, 9, np.int8))

    def test_floats_wrap_into_narrow_integers(self):
        x = np.array([200, -129.5, 70000.9, 3e9, -3e9, np.inf, -np.inf, np.nan] * 3, np.float32)
        small, large = braid.jit(lambda x: (x.astype(np.int8), x.astype(np.int16)))(x)
        self.assertEqual(small.tolist(), [-56, 127, 112, 0, 0, 0, 0, 0] * 3)
        self.assertEqual(large.tolist(), [200, -129, 4464, 0, 0, 0, 0, 0] * 3)

    def test_norms_and_long_sums(self):
        norm = braid.jit(lambda x: braid.layer_norm(x, eps=1e-12), dynamic={"x": [0, 1]})
        for dtype in np.float16, np.float32, np.float64:
            self.assertFalse(norm(np.full((3, 777), 3.3, dtype)).any())
        x = normal(5, 300) + np.float32(1e6)
        x[0, 0] = 0
        (exact,) = wide(x)
        assert_close(norm(x), (exact - exact.mean(1)[:, None]) / exact.std(1)[:, None], 1e-6)
        assert_close(braid.jit(lambda x: x.mean(0))(np.full((10**5, 8), 3.3, "f")), [3.3] * 8, 1e-6)

    def test_rounded_weights(self):
        @braid.jit
        def function(q, v):
            return braid.softmax(q @ v).astype(np.float16) @ v

        result = function(np.zeros((20, 3), np.float32), np.eye(3, dtype=np.float32))
        np.testing.assert_array_equal(result, np.float16(1 / 3))


class Layers(unittest.TestCase):
    def test_attention(self):
        q, k, v = normal(2, 6, 17, 36), normal(2, 2, 23, 36), normal(2, 2, 23, 20)
        seen = normal(2, 1, 17, 23) > 0
        seen[0, 0, 4] = False
        assert_close(braid.attention(q, k, v, causal=True), attention(q, k, v, causal=True))
        assert_close(braid.attention(q, k, v, seen), attention(q, k, v, np.where(seen, 0, -np.inf)))
        self.assertRegex(str(braid.attention.compile(q, k, v, seen).plan), "chain of .*softmax")

    def test_attention_on_halves(self):
        # The scores reach far past the largest f16.
        q, k, v = (normal(3, 9, 32, dtype=np.float16) * scale for scale in (300, 300, 1))
        result = braid.attention(q, k, v)
        self.assertEqual(result.dtype, np.float16)
        assert_close(result, attention(q, k, v), 5e-3)

    def test_attention_with_every_size_dynamic(self):
        function = braid.jit(braid.attention, dynamic=dict.fromkeys("qkv", (0, 1, 2)))
        function(*(normal(2, 3, 4),) * 3, causal=True)
        with logged() as messages:
            for heads, rows, keys, size in (5, 17, 17, 36), (1, 9, 4, 7), (2, 3, 0, 8):
                q, k, v = (normal(heads, n, size) for n in (rows, keys, keys))
                assert_close(function(q, k, v, causal=True), attention(q, k, v, causal=True))
        self.assertEqual(count(messages, "compiling"), 0)

    def test_attention_with_dynamic_groups(self):
        function = braid.jit(braid.attention, dynamic=dict.fromkeys("qkv", (0, 1)))
        for heads, shared in (6, 2), (4, 4), (3, 1):
            q, k, v = (normal(n, 9, 8) for n in (heads, shared, shared))
            assert_close(function(q, k, v), attention(q, k, v))
        self.assertRegex(str(function.compile(q, k, v).plan), "product.*softmax, product")
        self.assertRaisesRegex(ValueError, "no multiple", function, q, q[:2], q[:2])

    def test_ragged_attention(self):
        q, k, v = normal(60, 4, 24), normal(60, 2, 24), normal(60, 2, 16)
        for offsets in [0, 1, 1, 2, 41, 60], [3, 50], [0]:
            offsets = np.array(offsets, np.int32)
            result = braid.attention(*(braid.Ragged(x, offsets) for x in (q, k, v)), causal=True)
            self.assertIs(result.offsets, offsets)
            assert_close(result.values, ragged_attention(q, k, v, offsets, causal=True))

    def test_attention_on_a_cache(self):
        q, k, v = normal(3, 2, 16), normal(50, 2, 16), normal(50, 2, 16)
        starts, lengths = np.array([30, 0, 9]), np.array([20, 7, 0])
        cached = (braid.Ragged(x, starts, lengths) for x in (k, v))
        result = braid.attention(braid.Ragged(q, np.arange(4), typical=1), *cached).values
        for i, rows in enumerate(map(slice, starts, starts + lengths)):
            parts = (x.swapaxes(0, 1) for x in (q[i : i + 1], k[rows], v[rows]))
            assert_close(result[i], attention(*parts)[:, 0])

    def test_mlp(self):
        x, up, gate, down, bias = (
            normal(3, 7, 19),
            normal(19, 45),
            normal(19, 45),
            normal(45, 11),
            normal(45),
        )
        expected = gelu(x.astype(float) @ up + bias) @ down
        assert_close(braid.mlp(x, up, down, bias), expected)

        bound = braid.mlp.bind(up=up, down=down, gate=gate, activation="relu")
        rows = x.reshape(-1, 19)
        expected = (np.maximum(rows.astype(float) @ gate, 0) * (rows @ up)) @ down
        up.fill(np.nan)
        assert_close(bound(rows), expected)
        assert_close(bound(braid.Ragged(rows, np.array([0, 4, 21]))).values, expected)
        self.assertEqual([x.name for x in bound.compile(rows).inputs], ["x"])

    def test_grouped_matmul(self):
        x, weights, bias = normal(40, 13), normal(4, 13, 21), normal(4, 21)
        offsets = np.array([0, 5, 5, 39, 40])
        expected = np.concatenate(
            [x[a:b] @ weights[i] + bias[i] for i, (a, b) in enumerate(itertools.pairwise(offsets))]
        )
        bound = braid.grouped_matmul.bind(weights=weights, bias=bias)
        assert_close(bound(braid.Ragged(x, offsets)).values, expected)
        assert_close(braid.grouped_matmul(braid.Ragged(x, offsets), weights, bias).values, expected)
        with self.assertRaisesRegex(ValueError, "'weights' must have one matrix for each group"):
            bound(braid.Ragged(x, offsets[:-1]))
        with self.assertRaisesRegex(ValueError, "'x.offsets'.*offset 2 is 4, less than"):
            bound(braid.Ragged(x, np.array([0, 5, 4, 39, 40])))

    def test_maps_inside_a_function(self):
        @braid.jit(dynamic={"x": [0], "offsets": [0]})
        def pooled(x, offsets, w):
            rows = braid.Ragged((x @ w).reshape(-1, 2, 8), offsets)
            mixed = braid.attention(rows, rows, rows)
            return braid.jit(lambda segment: segment.mean(0))(mixed)

        x, w, offsets = normal(30, 5), normal(5, 16), np.array([0, 11, 12, 30])
        rows = (x @ w).reshape(-1, 2, 8)
        mixed = ragged_attention(rows, rows, rows, offsets)
        assert_close(pooled(x, offsets, w), [y.mean(0) for y in np.split(mixed, offsets[1:-1])])

    def test_errors_name_the_argument(self):
        x = normal(2, 5, 8)
        for call, error, text in [
            (
                lambda: braid.attention(x, x.astype(float), x),
                TypeError,
                "'k' is float64, expected float32",
            ),
            (lambda: braid.attention(x, x, x[:, :4]), ValueError, r"'v' has shape \[2, 4, 8\]"),
            (lambda: braid.attention(x, x, x, x), ValueError, "'mask' has shape"),
            (lambda: braid.attention(x, x, None), TypeError, "'v' is a NoneType"),
            (lambda: braid.attention(x.astype(complex), x, x), TypeError, "'q' is complex128"),
            (lambda: braid.mlp(x, x[0], x[0]), ValueError, "'up' has shape"),
            (lambda: braid.mlp(x, x[0].T, x[0], activation="Relu"), ValueError, "'activation'"),
            (lambda: braid.grouped_matmul(x[0], x.mT), TypeError, "'x' must be a braid.Ragged"),
            (
                lambda: braid.grouped_matmul(braid.Ragged(x[0], x[0, 0]), x),
                TypeError,
                "'x' has float32 offsets",
            ),
        ]:
            with self.subTest(text), self.assertRaisesRegex(error, text):
                call()


class Bytes(unittest.TestCase):
    def test_unsigned_as_in_numpy(self):
        def function(x, y):
            return x >> 4, x << y, x // 7, x % 9, ~x, x > y, x.max(0), x + y.astype("int8"), x[y[0]]

        x, y = np.arange(256, dtype=np.uint8).reshape(16, 16), np.arange(16, dtype=np.uint8)[None]
        for actual, expected in zip(braid.jit(function).bind(y=y)(x), function(x, y), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


if __name__ == "__main__":
    unittest.main()
