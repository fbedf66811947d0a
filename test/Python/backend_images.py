# RUN: %python %s
# REQUIRES: torch
"""Convolutions, pooling and resizing of seeded shapes, against eager PyTorch."""

import math
import os
import random
import unittest
from functools import partial

import torch
from backend import Case, perturbed
from backend_edges import through
from torch import nn
from torch.nn import functional as F

SEED = int(os.environ.get("BRAID_TEST_SEED", "0"))


class Images(Case):
    def setUp(self):
        super().setUp()
        self.random = random.Random(SEED)

    def numbers(self, count, low, high):
        return [self.random.randint(low, high) for _ in range(count)]

    def image(self, rank, channels=None, low=5):
        channels = channels or self.random.choice([3, 9, 19])
        return torch.randn(self.random.randint(1, 2), channels, *self.numbers(rank, low, low + 6))

    def check_each(self, cases, **options):
        """One kernel runs all pairs of a function and its input."""
        functions, inputs = zip(*cases, strict=True)

        def function(w, *inputs):
            return w @ w, [f(x) for f, x in zip(functions, inputs, strict=True)]

        self.check(function, [torch.ones(2, 2), *inputs], dynamic=False, **options)

    def check_dynamic(self, functions, channels=9):
        def function(x):
            y = through(x.movedim(1, -1)).movedim(-1, 1)
            return [f(y) for f in functions]

        calls = [[torch.randn(n, channels, *sizes)] for n, *sizes in [(2, 13, 16), (3, 20, 11)]]
        for axis in 0, 2, 3:
            torch._dynamo.mark_dynamic(calls[0][0], axis)
        self.check(function, *calls)

    def test_transposed_convolutions(self):
        def case(rank, groups):
            stride, dilation = self.numbers(rank, 1, 4), self.numbers(rank, 1, 3)
            inputs, outputs = (groups * self.random.choice([1, 3, 10]) for _ in range(2))
            layer = getattr(nn, f"ConvTranspose{rank}d")(
                inputs,
                outputs,
                self.numbers(rank, 1, 4),
                stride,
                self.numbers(rank, 0, 2),
                [self.random.randrange(max(x)) for x in zip(stride, dilation, strict=True)],
                groups,
                bias=self.random.random() < 0.5,
                dilation=dilation,
            )
            return layer, self.image(rank, inputs)

        self.check_each(case(*x) for x in [(1, 1), (1, 3), (2, 1), (2, 1), (2, 2), (2, 5), (3, 1)])

    def test_an_infinite_pixel_or_weight_reaches_only_its_outputs(self):
        layer = nn.ConvTranspose2d(1, 9, 3, 2, output_padding=1)
        x = torch.rand(1, 1, 4, 5) + 1
        x[0, 0, 2, 3] = math.inf
        for freezing in False, True:
            layer.reset_parameters()
            self.messages.clear()
            compiled = self.check(layer, [x], options={"freezing": freezing})
            self.tearDown()
            layer.weight[0, 4, 0, 2] = math.inf
            for _ in range(2):
                self.compare(compiled(x), layer(x))
        self.messages.clear()

    def test_grouped_convolutions(self):
        def case(rank, groups, inputs, outputs):
            geometry = (self.numbers(rank, *x) for x in [(1, 3), (1, 2), (0, 2), (1, 2)])
            layer = getattr(nn, f"Conv{rank}d")(
                groups * inputs, groups * outputs, *geometry, groups
            )
            return layer, self.image(rank, groups * inputs)

        shapes = [
            (1, 4, 3, 5),
            (2, 8, 4, 4),
            (2, 3, 17, 19),
            (2, 9, 1, 2),
            (2, 5, 2, 1),
            (3, 2, 3, 2),
        ]
        self.check_each(case(*x) for x in shapes)

    def test_pooling(self):
        def case(kind, rank, **options):
            window = self.numbers(rank, 1, 4)
            padding = [self.random.randint(0, x // 2) for x in window]
            pool = getattr(nn, f"{kind}Pool{rank}d")
            return pool(window, self.numbers(rank, 1, 3), padding, **options), self.image(
                rank, low=7
            )

        self.check_each(
            [
                *(case("Max", rank, ceil_mode=True, dilation=2) for rank in (1, 2, 3)),
                *(case("Avg", rank, ceil_mode=True) for rank in (1, 2, 3)),
                *(case("Avg", 2, ceil_mode=x, count_include_pad=False) for x in (False, True)),
                case("Avg", 2, ceil_mode=True, divisor_override=5),
                (nn.AvgPool2d(3, 2, 1, ceil_mode=True), torch.randn(9, 6, 7)),
            ]
        )

    def test_adaptive_pooling(self):
        self.check_each(
            [
                *(
                    (
                        getattr(nn, f"Adaptive{kind}Pool{rank}d")(self.numbers(rank, 2, 9)),
                        self.image(rank),
                    )
                    for kind in ("Avg", "Max")
                    for rank in (1, 2, 3)
                ),
                (nn.AdaptiveAvgPool2d((3, 2)), torch.randn(9, 6, 8)),
                (nn.AdaptiveMaxPool2d(1), self.image(2)),
            ]
        )

    def test_resizing(self):
        def cases(mode, rank, **options):
            resize = partial(F.interpolate, mode=mode, **options)
            factors = [self.random.choice([0.6, 1.5, 1.7, 2, 3]) for _ in range(rank)]
            yield partial(resize, size=self.numbers(rank, 1, 23)), self.image(rank)
            yield partial(resize, scale_factor=factors), self.image(rank)

        self.check_each(
            [
                *cases("nearest", 2),
                *cases("nearest", 3),
                *cases("nearest-exact", 2),
                *cases("linear", 1, align_corners=True),
                *cases("bilinear", 2),
                *cases("trilinear", 3),
                *cases("bicubic", 2, align_corners=SEED % 2 == 1),
                (nn.Upsample(scale_factor=1.3, recompute_scale_factor=True), self.image(1)),
                (nn.Upsample(scale_factor=2, mode="bilinear"), self.image(2)),
            ]
        )

    def test_nearest_pixels_where_rounding_decides(self):
        sizes = [(14, 46), (26, 22), (2, 82), (94, 141), (30, 187), (123, 41)]
        self.check_each(
            [
                (nn.Upsample(outputs, mode=mode), torch.randn(1, 1, inputs))
                for inputs, outputs in sizes
                for mode in ("nearest", "nearest-exact")
            ],
            tolerance=0,
        )

    def test_layouts_and_dtypes_of_resized_images(self):
        layers = nn.Conv2d(8, 8, 1), nn.Upsample(scale_factor=2, mode="bilinear")
        model = nn.Sequential(*layers, nn.Upsample(scale_factor=3))
        x = torch.randn(2, 8, 5, 6).to(memory_format=torch.channels_last)
        with torch.autocast("cpu"):
            compiled = self.check(model, [x], tolerance=2e-2, dynamic=True)
            self.assertEqual(compiled(x).stride(), model(x).stride())

    def test_resizing_beside_gradients(self):
        def function(x, w):
            y = F.interpolate(through(x), scale_factor=2)
            with torch.enable_grad():
                return F.interpolate(y * w, scale_factor=2)

        inputs = torch.randn(1, 2, 3), torch.randn(6, requires_grad=True)
        results = [f(*inputs) for f in (torch.compile(function, backend="braid"), function)]
        self.compare(*((y, torch.autograd.grad(y, inputs[1], y)) for y in results))

    def test_resizing_that_stays_with_pytorch(self):
        resize = nn.Upsample(scale_factor=1.05)
        self.check(lambda x: resize(through(x)), [self.image(2)], kept=["upsample_nearest2d"])

    def test_shuffles_and_padding(self):
        self.check_each(
            [
                (nn.PixelShuffle(3), self.image(2, 18)),
                (nn.PixelUnshuffle(2), torch.randn(2, 3, 6, 10)),
                (nn.ChannelShuffle(3), self.image(2, 12)),
                (nn.InstanceNorm2d(9, affine=True), self.image(2, 9)),
                *(
                    (partial(F.pad, pad=self.numbers(2 * rank, -1, 4), mode=mode), self.image(rank))
                    for mode in ("reflect", "replicate", "constant")
                    for rank in (1, 2, 3)
                ),
            ]
        )

    def test_dynamic_sizes(self):
        self.check_dynamic(
            [
                nn.ConvTranspose2d(9, 12, (4, 3), 2, 1, groups=3),
                nn.ConvTranspose2d(9, 10, 2, 2),
                nn.MaxPool2d(3, 2, ceil_mode=True),
                nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
                nn.AdaptiveAvgPool2d((3, 5)),
                nn.Upsample(scale_factor=2),
                nn.Upsample(scale_factor=3, mode="bilinear", align_corners=True),
                lambda x: F.interpolate(x, (x.shape[3], 7), mode="bicubic"),
                nn.ReflectionPad2d(2),
            ]
        )

    def test_a_u_net_is_one_kernel(self):
        class UNet(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.last = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(32, 2, 1)
                self.down = nn.Sequential(
                    nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding=1), nn.Mish()
                )
                self.up = nn.Sequential(nn.ConvTranspose2d(16, 8, 2, 2), nn.BatchNorm2d(8))

            def forward(self, x):
                low = self.down(x := self.first(x))
                wide = F.interpolate(low, x.shape[2:], mode="bilinear")
                return self.last(torch.cat([x, self.up(low), wide], 1))

        self.check(perturbed(UNet()), [torch.randn(2, 3, 10, 14)], options={"freezing": True})


if __name__ == "__main__":
    unittest.main()
