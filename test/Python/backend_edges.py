# RUN: %python %s
# REQUIRES: torch
"""torch.compile(backend="braid") at the edges: indices, roundings, dtypes and empty tensors."""

import itertools
import math
import unittest

import torch
from backend import Case
from torch.nn import functional as F


def through(x):
    """`x`, exactly, as the result of a product. What follows then runs in a kernel."""
    steps = torch.arange(x.shape[-1])
    return x @ (steps[:, None] == steps).to(x.dtype)


class Edges(Case):
    def check_limits(self, function, inside, outside):
        """One kernel serves the integers `inside`. The others give PyTorch's result or error."""
        compiled = torch.compile(function, backend="braid", fullgraph=True, dynamic=True)
        for n in inside:
            self.compare(compiled(n), function(n), 0)
        self.assertGreater(self.kernels(), 0)
        self.tearDown()
        static = torch.compile(lambda n: function(n), backend="braid", dynamic=False)
        for call, n in itertools.product([compiled, static], outside):
            try:
                expected = function(n)
            except (IndexError, RuntimeError) as error:
                self.assertRaises((type(error), torch._dynamo.exc.TorchDynamoException), call, n)
            else:
                self.compare(call(n), expected, 0)
        self.messages.clear()


class Indices(Edges):
    def test_symbolic_index(self):
        h = torch.arange(24.0).reshape(2, 6, 2)
        for function in lambda i: through(h[:, i]), lambda i: through(h)[:, i] + 1:
            torch.compiler.reset()
            self.check_limits(function, [-2, -1, -6, 3, 0, 5], [6, -7, 2**40])

    def test_symbolic_slices(self):
        def function(h, i, j):
            y = through(h)
            return y[:, i:] + 1, y[:, :j] + 1, y[:, i:j:2] + 1, through(h[:, i:j]), y[i - j] + 1

        h = torch.randn(40, 6, 2)
        compiled = torch.compile(function, backend="braid", fullgraph=True, dynamic=True)
        for bounds in (-4, -2), (-5, -1), (-9, 9), (2, 5), (4, 2), (7, -8):
            self.compare(compiled(h, *bounds), function(h, *bounds), 0)

    def test_negative_indices_in_a_tensor(self):
        def function(x, ids):
            y = through(x)
            return y[ids], y[:, ids.int()], y[ids, ids[:1]]

        self.check(function, [torch.randn(4, 5), torch.tensor([-1, -4, 3])], tolerance=0)

    def test_empty_tensors(self):
        def function(x, none, ids):
            y = through(x)
            return [
                y.gather(1, ids[None]),
                y.index_select(0, ids),
                y[:, ids].sum(1),
                F.embedding(ids, y),
                (y @ none)[0] + 1,
                (y @ none).softmax(-1),
                (y @ none).mean(1),
                (y @ none) @ none.T + y,
                F.pad(y @ none, (1, 1), value=2),
                torch.cat([y @ none, y], 1),
                torch.cat([y @ none, none], 0),
                F.layer_norm((y @ none).T, [3]),
                torch.addmm(y, none, none.T, beta=2),
            ]

        inputs = torch.randn(3, 3), torch.randn(3, 0), torch.zeros(0, dtype=torch.long)
        for dynamic in False, True:
            self.messages.clear()
            torch.compiler.reset()
            self.check(function, inputs, tolerance=0, dynamic=dynamic)


class Numbers(Edges):
    def test_roundings_stay(self):
        def function(q, k, v, dtype):
            def rounded(x):
                return x.to(dtype).float()

            return [
                rounded((q @ k).softmax(-1)),
                rounded((q @ k + 1).softmax(-1)) @ v,
                (q @ k + 2).to(dtype).softmax(-1).float() @ v,
                rounded(F.softmax(q @ k + 3, -1)) * 3,
                rounded(q @ k + 1 / 3) @ v,
                rounded((q @ k + 1 / 3) @ v),
                rounded(q @ k + 1 / 3).sum(-1),
                rounded(v / 3) @ v,
                (q @ k).double().softmax(-1).float().double(),
            ]

        for dtype in torch.bfloat16, torch.float16:
            self.messages.clear()
            inputs = torch.zeros(20, 4), torch.zeros(4, 3), torch.eye(3), dtype
            self.check(function, inputs, tolerance=1e-9)

    def test_norms_of_equal_elements(self):
        def function(x):
            image = x.reshape(2, 2, -1, 32)
            return [
                through(F.layer_norm(x, x.shape[1:], eps=1e-12).reshape(-1, 32)),
                through(F.group_norm(image, 1, eps=1e-12)),
                through(image).var((1, 2, 3)),
            ]

        compiled = torch.compile(function, backend="braid", fullgraph=True)
        for dtype in torch.float32, torch.float64:
            for size, value in (768, 3.3), (768, -7.7e30), (1 << 18, 0.1), (64 * 37, 1e9 / 7):
                for y in compiled(torch.full((4, size), value, dtype=dtype)):
                    self.assertEqual(y.abs().max(), 0)
        self.assertEqual([x for x in self.messages if "keeps" in x], [])

    def test_norms_far_from_zero(self):
        def function(x):
            y = through(x)
            return F.layer_norm(y, [16]), F.group_norm(y, 2), y.var(-1), y.var(), y.mean()

        x = torch.randn(3, 4000, 16) + 1e6
        results = torch.compile(function, backend="braid", fullgraph=True)(x)
        self.compare(results, [y.float() for y in function(x.double())], 1e-5)
        self.assertEqual((self.kernels(), self.kept()), (1, []))

    def test_corrections_of_a_variance(self):
        def function(x):
            return [through(x).var(1, correction=c) for c in (0.5, -1.5, 0, 2, 5, 7.5)]

        self.check(function, [torch.randn(3, 5)], [torch.randn(4, 9)], dynamic=True)

    def test_factors_of_zero(self):
        def function(bias, a, b, alpha, beta):
            factors = {"alpha": alpha, "beta": beta}
            return [
                torch.addmm(bias, a, b, **factors),
                torch.addmv(bias[0], a, b[0], **factors),
                torch.baddbmm(bias, a[None], b[None], **factors),
                torch.addbmm(bias, a[None], b[None], **factors),
            ]

        ones, nans = torch.ones(40, 40), torch.full((40, 40), math.nan)
        compiled = torch.compile(function, backend="braid", fullgraph=True)
        for inputs in (
            (ones, nans, ones, 0, 3),
            (nans, ones, ones, 2, 0),
            (ones, ones, nans, 0, 2),
            (nans, nans, ones, 0, 0),
        ):
            results = compiled(*inputs)
            self.assertFalse(any(y.isnan().any() for y in results))
            self.compare(results, function(*inputs), 0)

    def test_floats_wrap_into_narrow_integers(self):
        def function(x):
            y = through(x)
            return [z.to(to) for z in (y, y.half()) for to in (torch.int8, torch.int16)]

        self.check(function, [torch.tensor([[200, -129.5, 40000, -0.9, 127.9]])], tolerance=0)

    def test_promotion(self):
        def function(x, ids):
            n = ids + through(x).long()
            return [
                n > 16777216.5,
                n == 16777216.0,
                (n > 0) < 1 + 1e-12,
                n.int() >= torch.tensor(16777217.0, dtype=torch.float64),
                n > x,
                (x + 0.1).bfloat16() == torch.tensor(0.1),
                n * 1.0,
                n / 1,
                n.clamp(min=0.5),
                torch.where(n > 0, n, 0.5),
            ]

        self.addCleanup(torch.set_default_dtype, torch.float32)
        inputs = torch.zeros(2, 2), torch.tensor([16777217, 16777216])
        for default in torch.float32, torch.float64, torch.bfloat16:
            self.messages.clear()
            torch.set_default_dtype(default)
            self.check(function, inputs, tolerance=0)

    def test_numbers_that_overflow(self):
        x = torch.full((2, 2), 3.0)
        for dtype, large in (torch.int8, 200), (torch.float16, 70000):
            for use in (
                lambda y, n: y.clamp(max=n),
                lambda y, n: y.masked_fill(y > 0, n),
                lambda y, n: y + torch.full_like(y, n),
                lambda y, n: torch.add(y, y, alpha=n),
                lambda y, n: (y + n, y > n, y / n),
            ):

                def function(n, use=use, dtype=dtype):
                    return use(through(x).to(dtype), n)

                torch.compiler.reset()
                self.check_limits(function, [2, 9], [large, -large - 1])


class Results(Edges):
    def test_they_are_ordinary_tensors(self):
        x = torch.randn(2, 8, 4, 4).to(memory_format=torch.channels_last)
        for function in through, lambda x: F.conv2d(x, torch.ones(8, 8, 1, 1)):
            compiled = torch.compile(function, backend="braid")
            self.assertEqual(compiled(x).resize_(1000).shape, (1000,))
            self.assertTrue(torch.cat([x, x], out=compiled(x).resize_(0)).equal(torch.cat([x, x])))
        result = compiled(x)
        with torch.enable_grad():
            self.assertTrue(result.mul_(torch.ones(1, requires_grad=True)).requires_grad)
        self.assertEqual(self.kernels(), 2)

    def test_grouped_heads_with_dynamic_sizes(self):
        def function(q, k, v):
            return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

        calls = (
            [torch.randn(batch, n, length, 16) for n in (heads, shared, shared)]
            for batch, heads, shared, length in [(3, 8, 2, 9), (2, 12, 4, 30), (5, 6, 3, 7)]
        )
        self.check(function, *calls, dynamic=True)
        self.assertRegex("".join(self.messages), "chain of product.*softmax, product")

    def test_tangents(self):
        x, tangent = torch.randn(2, 3, 3)
        compiled = torch.compile(lambda x: through(x) * 2, backend="braid")
        compiled(x)
        forward = torch.autograd.forward_ad
        with forward.dual_level():
            result = forward.unpack_dual(compiled(forward.make_dual(x, tangent)))
        self.compare(list(result), [2 * x, 2 * tangent])
        self.messages.clear()


if __name__ == "__main__":
    unittest.main()
