# RUN: %measured %python %s
# REQUIRES: torch
"""Calling kernels on PyTorch's tensors, dense and jagged."""

import sys
import unittest
from pathlib import Path

import torch
from helpers import EXAMPLES, assert_close, attention, ragged_attention
from torch._subclasses import FakeTensorMode

import braid

torch.manual_seed(0)
x, w = torch.randn(7, 3), torch.randn(3, 5)
product = braid.jit(lambda x, w: x @ w, dynamic={"x": [0]})
kernel = product.compile(x, w)


def jagged(lengths, *inner):
    offsets = torch.tensor([0, *lengths]).cumsum(0)
    return torch.nested.nested_tensor_from_jagged(torch.randn(sum(lengths), *inner), offsets)


class Dense(unittest.TestCase):
    def test_layouts(self):
        negated = torch.randn(7, 3, dtype=torch.complex64).conj().imag
        for view in x, torch.randn(9, 20).T[1::3, 2:5], x[2].expand(4, 3), negated, x[:0]:
            for call in kernel, product:
                result = call(view, w.numpy())
                self.assertIs(type(result), torch.Tensor)
                assert_close(result, view @ w)
        out = torch.zeros(5, 7)
        kernel(x, w, out=out.T)
        assert_close(out.T, x @ w)

    def test_bfloat16(self):
        q, k, v = torch.randn(3, 2, 9, 16, dtype=torch.bfloat16)
        result = braid.attention(q, k, v)
        self.assertEqual(result.dtype, torch.bfloat16)
        assert_close(result.double(), attention(q.double(), k.double(), v.double()), 2e-2)

    def test_parameters(self):
        parameter = torch.nn.Parameter(w)
        assert_close(kernel.bind(w=parameter)(x), x @ w)
        for call in kernel, product:
            with torch.no_grad():
                assert_close(call(x, parameter), x @ w)
            self.assertRaisesRegex(ValueError, "'w' requires a gradient", call, x, parameter)

    def test_tensors_without_plain_memory(self):
        freed = w.clone()
        freed.untyped_storage().resize_(0)
        with FakeTensorMode():
            fake = torch.empty(3, 5)
        for odd in (
            w.to("meta"),
            w.to_sparse(),
            w.to_mkldnn(),
            w.to(torch.float8_e5m2),
            torch._efficientzerotensor(3, 5),
            jagged([1, 2], 5),
            freed,
            fake,
        ):
            with self.subTest(type(odd)), self.assertRaisesRegex((TypeError, ValueError), "'w'"):
                kernel(x, odd)
        with self.assertRaisesRegex(TypeError, "'x'"):
            torch.vmap(lambda each: kernel(each, w))(x[None])

    def test_autograd_sees_what_is_written(self):
        fill = braid.compile(
            "func.func @f(%v: f32, %m: memref<7x5xf32>) {"
            "linalg.fill ins(%v : f32) outs(%m : memref<7x5xf32>) return }"
        )
        for write in (
            lambda y: kernel(x, w, out=y),
            lambda y: kernel(x, w, out=[y[:]]),
            lambda y: fill(2.0, y),
        ):
            saved = torch.zeros(7, 5)
            loss = (torch.ones(7, 5, requires_grad=True) * saved).sum()
            write(saved)
            self.assertRaisesRegex(RuntimeError, "modified by an inplace", loss.backward)
            with torch.inference_mode():
                write(torch.zeros(7, 5))
            # A lazy copy shares its memory until one of the two is written.
            write(torch._lazy_clone(original := torch.zeros(7, 5)))
            self.assertFalse(original.any())
        self.assertEqual((x._version, w._version), (0, 0))

    def test_tangents(self):
        forward = torch.autograd.forward_ad
        with forward.dual_level():
            dual, out = (forward.make_dual(y, y) for y in (w, x @ w))
            for call in (
                lambda: kernel(x, dual),
                lambda: product(x, dual),
                lambda: kernel.bind(w=dual),
                lambda: kernel(x, w, out=out),
            ):
                self.assertRaisesRegex(ValueError, "('w'|out) has a forward-mode tangent", call)
            assert_close(kernel(x, dual.detach()), x @ w)

    def test_transforms_of_functions(self):
        for call in kernel, product:

            def function(y, call=call):
                return call(y.clone().add_(1), w).sum()

            for transformed in (
                torch.func.grad(function),
                torch.func.functionalize(function),
                lambda y, function=function: torch.func.jvp(function, (y,), (y,)),
            ):
                self.assertRaisesRegex((TypeError, ValueError), "'x'", transformed, x)

    def test_results_are_ordinary_tensors(self):
        with torch.device("meta"):
            result = kernel(x, w)
        assert_close(result.resize_(100)[:35], (x @ w).flatten())

    def test_calls_leak_nothing(self):
        def resident_after(calls):
            for _ in range(calls):
                kernel(x, w)
            return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

        before, references = resident_after(1000), sys.getrefcount(x)
        self.assertLess(resident_after(100_000) - before, 1 << 19)
        self.assertEqual((sys.getrefcount(x), x._use_count()), (references, 1))


class Jagged(unittest.TestCase):
    def test_kernel_from_ir(self):
        q = jagged([3, 0, 20], 8, 64)
        result = braid.compile(EXAMPLES / "ragged_attention.mlir")(q, 2 * q, q)
        self.assertEqual(result.shape, q.shape)
        rows = q.values()
        assert_close(result.values(), ragged_attention(rows, 2 * rows, rows, q.offsets()))

    def test_attention_in_either_layout(self):
        q, k = jagged([3, 1, 20], 4, 8), jagged([9, 30, 2], 2, 8)
        heads_first = [y.transpose(1, 2) for y in (q, k, k)]
        first, second = braid.attention(q, k, k), braid.attention(*heads_first)
        self.assertEqual((first.shape, second.shape), (q.shape, heads_first[0].shape))
        for a, b, *operands in zip(
            *(y.unbind() for y in (first, second, *heads_first)), strict=True
        ):
            assert_close(a.transpose(0, 1), attention(*operands))
            assert_close(b, attention(*operands))

    def test_gaps(self):
        padded, starts, lengths = (
            torch.randn(3, 9, 3),
            torch.tensor([2, 0, 5]),
            torch.tensor([4, 9, 1]),
        )
        rows = torch.nested.narrow(padded, 1, starts, lengths, layout=torch.jagged)
        for result, segment in zip(product(rows, w).unbind(), rows.unbind(), strict=True):
            assert_close(result, segment @ w)

    def test_grouped_matmul(self):
        rows, weights = jagged([3, 0, 20], 6), torch.randn(3, 6, 5)
        results = braid.grouped_matmul(rows, weights).unbind()
        for result, segment, matrix in zip(results, rows.unbind(), weights, strict=True):
            assert_close(result, segment @ matrix)


if __name__ == "__main__":
    unittest.main()
