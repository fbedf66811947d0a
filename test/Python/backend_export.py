# RUN: %python %s
# REQUIRES: torch
"""braid.pytorch.export against eager PyTorch."""

import tempfile
import unittest
from pathlib import Path

import torch
from compiled import Case, perturbed
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import braid
from braid.pytorch import export


class Function(nn.Module):
    def __init__(self, function, **modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleDict(modules)

    def forward(self, x, y):
        return self.function(x, y, **self.parts)


class Export(Case):
    def setUp(self):
        super().setUp()
        self.path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "model.so"

    def test_an_encoder_without_its_padding(self):
        layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
        model = perturbed(Function(lambda x, y, a: a(x, None, y), a=layer))
        sizes = {0: Dim("batch"), 1: Dim("length", max=50)}
        export(
            model,
            (torch.randn(3, 9, 16), torch.rand(3, 9) < 0.3),
            self.path,
            (sizes, sizes),
            skip_padding=True,
        )
        kernel = braid.load(self.path)
        for shape in (3, 9), (1, 1), (5, 50):
            x, mask = torch.randn(*shape, 16), torch.rand(shape) < 0.4
            expected = model(x, mask).masked_fill(mask[..., None], 0)
            self.compare(torch.from_numpy(kernel(x.numpy(), mask.numpy())), expected)
        with self.assertRaisesRegex(ValueError, "dimension 1 of argument 'x' must be from 0 to 50"):
            kernel(torch.randn(2, 51, 16), torch.rand(2, 51) < 0)
        with self.assertRaisesRegex(ValueError, "argument 'y' does not fit"):
            kernel(torch.randn(2, 5, 16), torch.rand(3, 5) < 0)

    def test_images_constants_and_structured_results(self):
        def run(x, factor, a):
            y = (
                F.interpolate(a(x), scale_factor=2, mode="bilinear")
                * torch.tensor([1.0, 2, 3, 4])[:, None, None]
            )
            return {"image": y * factor, "none": None, "mean": (y.mean((2, 3)).T, x)}

        layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        model = perturbed(Function(run, a=layers)).to(memory_format=torch.channels_last)
        x = torch.randn(2, 3, 9, 7).to(memory_format=torch.channels_last)
        export(model, (x, 3), self.path, name="upscale")
        expected = model(x, 3)
        self.compare(braid.load(self.path)(x), (expected["image"], *expected["mean"]))
        self.assertIn("BraidFunction braid_upscale;", self.path.with_suffix(".h").read_text())

    def test_what_the_tracing_assumed_is_checked(self):
        model = Function(lambda x, y: x @ y.T if x.shape[0] > y.shape[0] else x + 1)
        export(model, (torch.randn(5, 4), torch.randn(3, 4)), self.path, ({0: Dim.AUTO},) * 2)
        x, y = torch.randn(9, 4), torch.randn(2, 4)
        self.compare(braid.load(self.path)(x, y), model(x, y))
        with self.assertRaisesRegex(ValueError, "sizes differ from those that were exported"):
            braid.load(self.path)(torch.randn(4, 4), torch.randn(6, 4))

    def test_refusals_leave_the_file_whole(self):
        self.path.write_text("old")
        for function, message in (
            (lambda x, y: (x @ y).cummax(0)[0], "1 of aten.cummax.default"),
            (lambda x, y: x.add_(y) @ y, "changes its inputs"),
            (lambda x, y: x[y > 0], "aten.index"),
        ):
            with self.assertRaisesRegex(braid.CompileError, message):
                export(Function(function), (torch.randn(4, 4), torch.randn(4, 4)), self.path)
        self.assertEqual([x.read_text() for x in self.path.parent.iterdir()], ["old"])


if __name__ == "__main__":
    unittest.main()
