"""What the tests of the PyTorch backend share."""

import unittest

import torch
from helpers import assert_close, count, logged
from torch.utils._pytree import tree_leaves


def perturbed(model):
    """Norms start as all 0 or all 1, which would hide a mixed-up column."""
    for tensor in model.state_dict().values():
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor.add_(0.4 * torch.rand_like(tensor))
    return model.eval()


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        torch.compiler.reset()
        self.enterContext(torch.no_grad())
        self.messages = self.enterContext(logged())

    def tearDown(self):
        failures = [x for x in self.messages if "cannot compile" in x or "repeats" in x]
        self.assertEqual(failures, [])

    def kept(self):
        return sorted(
            x.split()[4].split(".")[1] for x in self.messages if x.startswith("PyTorch keeps")
        )

    def kernels(self):
        return count(self.messages, "func.func")

    def compare(self, actual, expected, tolerance=5e-5):
        for number, (a, b) in enumerate(zip(*map(tree_leaves, (actual, expected)), strict=True)):
            if a is None and b is None:
                continue
            with self.subTest(result=number):
                self.assertEqual((a.dtype, a.shape), (b.dtype, b.shape))
                assert_close(a.detach().double(), b.detach().double(), tolerance)

    def check(self, model, *calls, tolerance=5e-5, kernels=1, kept=(), **options):
        compiled = torch.compile(model, backend="braid", fullgraph=True, **options)
        for args in calls:
            self.compare(compiled(*args), model(*args), tolerance)
        self.assertEqual((self.kernels(), self.kept()), (kernels, list(kept)))
        return compiled
