# RUN: %python %s
# REQUIRES: torch
"""What spares a first call its work must not change a result."""

import os
import tempfile
import unittest
import warnings
from pathlib import Path
from unittest import mock

import torch
from compiled import Case
from helpers import count
from torch import nn

from braid.pytorch import _backend, _repeats


class Block(nn.Module):
    def __init__(self, scale=0.5):
        super().__init__()
        self.linear, self.scale = nn.Linear(8, 8), scale

    def forward(self, x):
        return self.linear(x).relu_() * self.scale + x * torch.tensor(0.25)


class Cache(Case):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, BRAID_CACHE_DIR=str(self.folder)))
        self.trace = self.enterContext(mock.patch.object(_backend, "_trace", wraps=_backend._trace))

    def start(self, model, *calls, **options):
        """As a new process would. Returns how many graphs were traced."""
        torch.compiler.reset()
        self.trace.reset_mock()
        compiled = torch.compile(model, backend="braid", **options)
        for x in calls:
            self.compare(compiled(x), model(x), 2e-2 if torch.is_autocast_enabled("cpu") else 5e-5)
        return self.trace.call_count

    def test_a_hit_traces_nothing_and_reads_other_weights(self):
        x, frozen = torch.randn(3, 8), {"freezing": True}
        self.assertEqual(self.start(Block(), x, options=frozen), 1)
        self.assertEqual(self.start(Block(), x, options=frozen), 0)
        self.assertEqual(count(self.messages, "compiling"), 1)

    def test_whatever_differs_is_a_miss(self):
        x = torch.randn(8, 8)
        self.assertEqual([self.start(Block(), y) for y in (x, x.T, x[1:], x)], [1, 1, 1, 0])
        self.assertEqual(self.start(Block(2.0), x), 1)
        self.assertEqual(self.start(Block(), x, options={"freezing": True}), 1)
        with torch.autocast("cpu"):
            self.assertEqual([self.start(Block(), x) for _ in range(2)], [1, 0])

    def test_a_hit_guards_what_the_tracing_assumed(self):
        def halves(x):
            return [y @ y.T for y in x.split(4)]

        def pooled(x):
            return nn.functional.adaptive_avg_pool1d(x.T @ x @ x.T, 3), x[:5] @ x.T

        for function in halves, pooled:
            for _ in range(2):
                self.start(function, *(torch.randn(n, 20) for n in (7, 8, 3, 13)), dynamic=True)

    def test_one_compilation_serves_all_sizes(self):
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
        calls = [torch.randn(*shape, 8) for shape in ((3, 5), (2, 2), (9, 300), (8, 8))]
        self.start(layer, *calls, dynamic=True)
        self.assertEqual(self.start(layer, *calls, dynamic=True), 0)
        self.assertEqual(count(self.messages, "compiling"), 1)

    def test_a_float_that_changes(self):
        for _ in range(2):
            for model in Block(0.5), Block(3.0), nn.LayerNorm(8, 0.5), nn.LayerNorm(8, 3.0):
                self.start(nn.Sequential(model, nn.Linear(8, 8)), torch.randn(3, 8), dynamic=True)

    def test_a_damaged_entry_is_a_miss(self):
        self.start(Block(), x := torch.randn(3, 8))
        for entry in self.folder.iterdir():
            entry.write_bytes(entry.read_bytes()[:-9])
        self.assertEqual(self.start(Block(), x), 1)

    def test_a_function_of_the_users_is_traced_each_time(self):
        for factor in 2, 3:
            scale = torch.compiler.allow_in_graph(lambda x, factor=factor: x * factor)
            self.assertEqual(
                self.start(lambda x, scale=scale: scale(x) @ x.T, torch.randn(3, 8)), 1
            )

    def test_a_repeated_layer_is_traced_once(self):
        model = nn.Sequential(*(Block(x) for x in (0.5, 0.5, 2.0, 0.5, 0.5)))
        with mock.patch.object(_repeats, "_inline", wraps=_repeats._inline) as inline:
            self.start(model, torch.randn(3, 8), torch.randn(5, 8))
        self.assertEqual(inline.call_count, 8)
        self.assertIn('loc("4.linear:', "".join(self.messages))

    def test_layers_that_change_or_pass_on_their_input(self):
        class Changing(Block):
            def forward(self, x):
                return x.add_(self.linear(x))

        class Viewing(Block):
            def forward(self, x):
                return x[:, :]

        class Model(nn.Module):
            def __init__(self, kind):
                super().__init__()
                self.layers = nn.Sequential(*(kind() for _ in range(3)))

            def forward(self, x):
                own = x @ x.T @ x
                return self.layers(own).mul_(2) + own

        for kind in Changing, Viewing:
            self.start(Model(kind), torch.randn(3, 8))

    def test_a_forgotten_no_grad_warns_once(self):
        _backend._warn_of_gradients.cache_clear()
        with torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.start(Block(), torch.randn(3, 8), torch.randn(4, 8))
        self.assertEqual(sum("torch.no_grad()" in str(x.message) for x in caught), 1)


if __name__ == "__main__":
    unittest.main()
