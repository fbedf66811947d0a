# RUN: %python %s
# REQUIRES: torch
"""torch.compile(backend="braid") on quantised models, and on caches that change in place."""

import importlib.util
import mmap
import unittest

import torch
from backend import Case
from backend_edges import through
from helpers import resident_bytes


class Bytes(Case):
    def test_unsigned_and_shifts(self):
        def function(x, y, shifts):
            x = through(x.float()).to(torch.uint8)
            signed = x.view(torch.int8)
            return [
                *(x >> 4, x << 3, x & 15, ~x, x // 7, x % 9, x * y - 3, -x, x.abs(), x + signed),
                *(
                    x > y,
                    x.maximum(y),
                    x.clamp(9, 200),
                    x.amax(0),
                    x.amin(1),
                    x.argmax(1),
                    x.sum(0),
                ),
                *(x.double(), x.long() >> shifts, signed >> shifts.char(), x << shifts.byte()),
            ]

        x, y = torch.arange(256).byte().reshape(16, 16), torch.randint(256, (16,)).byte()
        self.check(function, [x, y, torch.arange(-2, 14) ** 3 // 9], tolerance=0)

    def test_int_mm(self):
        for low, dtype in (-128, torch.int8), (0, torch.uint8):
            a = torch.randint(low, low + 256, (19, 72)).to(dtype)
            b = torch.randint(-128, 128, (24, 72)).char()
            self.messages.clear()
            self.check(lambda a, b: torch._int_mm(a, b.T), [a, b], tolerance=0)

    def test_narrow_floats(self):
        for dtype, kept in (torch.float8_e4m3fn, ["_to_copy"]), (torch.float8_e5m2, []):

            def function(x, weight):
                return x @ weight.float(), through(x * 900).to(weight.dtype)

            self.messages.clear()
            self.check(function, [torch.randn(3, 40), torch.randn(40, 21).to(dtype)], kept=kept)

    def test_packed_weights(self):
        for channels in 16, 128, 112:
            codes = torch.randint(16, (channels, 96), dtype=torch.int32)
            packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
            inputs = [torch.randn(3, 96), packed, torch.randn(3, channels, 2)]
            torch.compiler.reset()
            self.check(
                lambda x, w, s: torch.ops.aten._weight_int4pack_mm_for_cpu(x, w, 32, s), inputs
            )
            self.messages.clear()
        inputs = [torch.randn(3, 96), torch.randint(-128, 128, (20, 96)).char(), torch.randn(20)]
        self.check(lambda *x: torch._weight_int8pack_mm(*x), inputs)


class Nibbles(torch.nn.Module):
    def __init__(self, size, join):
        super().__init__()
        self.codes = torch.nn.Buffer(torch.randint(256, (size, size // 32, 16), dtype=torch.uint8))
        self.scales, self.join = torch.nn.Buffer(torch.rand(size, size // 32, 1)), join

    def forward(self, x):
        steps = self.join([self.codes & 15, self.codes >> 4], -1).flatten(2).float() - 8
        return x @ (steps * self.scales).flatten(1).T


class Models(Case):
    def test_weights_stay_narrow(self):
        for join in torch.cat, torch.stack:
            torch.compiler.reset()
            for size in 256, 8192:
                model, x = Nibbles(size, join), torch.randn(2, size)
                before = resident_bytes()
                actual = torch.compile(
                    model, backend="braid", dynamic=False, options={"freezing": True}
                )(x)
                grown = resident_bytes() - before
                self.compare(actual, model(x), 1e-4)
            self.assertLess(grown, 1.2 * (model.codes.nbytes + model.scales.nbytes))

    def test_heads_and_groups_that_cross(self):
        for heads, rows in (6, 1), (4, 1), (3, 9), (4, 9):
            layers = [Nibbles(192, torch.cat) for _ in range(4)]

            def function(x, heads=heads, layers=layers):
                q, k, v = (f(x).unflatten(1, (heads, -1)).transpose(0, 1)[None] for f in layers[:3])
                mixed = torch.nn.functional.scaled_dot_product_attention(q / 999, k, v)
                return layers[3](mixed[0].transpose(0, 1).flatten(1))

            torch.compiler.reset()
            self.messages.clear()
            self.check(function, [torch.randn(rows, 192)], tolerance=2e-4)
            (plan,) = (text for text in self.messages if text.startswith("packing"))
            self.assertEqual(plan.count("chain of pointwise, product"), 4, plan)

    @unittest.skipUnless(importlib.util.find_spec("torchao"), "needs torchao")
    def test_torchao(self):
        from torchao import quantization as q
        from torchao.prototype.quantization.int4 import inference_workflow as int4

        for config in (
            q.Int8WeightOnlyConfig(),
            q.Int8DynamicActivationInt8WeightConfig(),
            q.IntxWeightOnlyConfig(torch.int4, q.PerGroup(32)),
            q.Float8WeightOnlyConfig(),
            int4.PrototypeInt4WeightOnlyConfig(group_size=32),
        ):
            with self.subTest(type(config).__name__):
                torch.compiler.reset()
                model = torch.nn.Sequential(torch.nn.Linear(128, 80), torch.nn.ReLU())
                q.quantize_(model, config)
                self.messages.clear()
                self.check(model, [torch.randn(2, 5, 128)])


class Caches(Case):
    def update(self, function, in_place, *others):
        cache, x = torch.randn(2, 3, 50, 8), torch.randn(2, 3, 4, 8)
        wanted = cache.clone()
        self.messages.clear()
        actual = torch.compile(function, backend="braid", fullgraph=True)(cache, x, *others)
        self.compare([actual, cache], [function(wanted, x, *others), wanted], 1e-5)
        self.assertEqual(any("memref<" in text for text in self.messages), in_place)
        self.assertNotEqual(actual.data_ptr(), cache.data_ptr())
        self.messages.clear()

    def test_in_place(self):
        def copy(cache, x, at):
            return x @ cache.index_copy_(2, at, through(x)).mT

        def put(cache, x, at):
            cache[:, :, at] = through(x)
            return x @ cache.mT

        def assign(cache, x, at):
            cache[:1, :, at : at + 4] = through(x[:1])
            return x @ cache[:, :, : at + 4].mT

        for function in copy, put:
            self.update(function, True, torch.tensor([7, 0, 49, 8]))
        for at in 3, 11, 46:
            torch.compiler.reset()
            self.update(assign, True, at)

    def test_no_copy_of_the_cache(self):
        def step(cache, x, at):
            cache[:, :, at : at + 1] = through(x)
            return x @ cache[:, :, : at + 1].mT

        compiled, x = torch.compile(step, backend="braid", dynamic=True), torch.randn(2, 3, 1, 8)
        compiled(torch.zeros(2, 3, 50, 8), x, 5)
        # Only the pages that are touched become resident.
        cache = torch.frombuffer(mmap.mmap(-1, 2 * 3 * 8 * 4 << 20), dtype=torch.float32).view(
            2, 3, -1, 8
        )
        before = resident_bytes()
        self.compare(compiled(cache, x, 7), step(torch.zeros(2, 3, 50, 8), x, 7))
        self.assertLess(resident_bytes() - before, cache.nbytes / 4)
        self.assertEqual((self.kernels(), self.kept()), (1, []))

    def test_old_values_that_matter(self):
        def reads(cache, x, at):
            return cache.index_copy_(2, at, through(x + cache[:, :, :4])) @ x.mT

        def adds(cache, x, at):
            cache[:, :, 2:6] += through(x)
            return cache @ x.mT

        def returns(cache, x, at):
            cache.copy_(new := cache.index_copy(2, at, through(x)))
            return new

        for function in reads, adds, returns:
            self.update(function, False, torch.tensor([1, 0, 49, 8]))

    def test_a_bad_index(self):
        function = torch.compile(
            lambda c, x, at: c.index_copy_(0, at, through(x)) @ x.T, backend="braid"
        )
        with self.assertRaises(IndexError):
            function(torch.zeros(5, 4), torch.randn(2, 4), torch.tensor([1, 5]))
        self.messages.clear()


if __name__ == "__main__":
    unittest.main()
