# RUN: %measured %python %s
# REQUIRES: torch
"""The options of torch.compile, and parameters that change, frozen or not."""

import gc
import unittest
import weakref

import torch
from helpers import assert_close, count, logged, resident_bytes
from torch import nn

FROZEN = {"freezing": True}


class Parameters(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        torch.compiler.reset()
        self.enterContext(torch.no_grad())
        self.messages = self.enterContext(logged())
        layers = nn.Linear(256, 1024), nn.BatchNorm1d(1024), nn.Linear(1024, 5)
        self.model, self.x = nn.Sequential(*layers).eval(), torch.randn(20, 256)

    def tearDown(self):
        self.assertEqual([x for x in self.messages if "PyTorch" in x], [])

    def compile(self, model=None, **options):
        return torch.compile(model or self.model, backend="braid", fullgraph=True, **options)

    def check(self, compiled, model=None, x=None):
        x = self.x if x is None else x
        assert_close(compiled(x).double(), (model or self.model)(x).double(), 5e-5)

    def packings(self):
        return count(self.messages, "packing") - count(self.messages, "packing 0 ")

    def recorded_changes(self):
        first, norm, last = model = self.model
        return [
            lambda: None,
            lambda: first.weight[3, 5].add_(9),
            lambda: setattr(first.weight, "data", torch.randn(1024, 256)),
            lambda: setattr(last, "weight", nn.Parameter(torch.randn(5, 1024))),
            lambda: norm.running_var.mul_(3),
            lambda: model.load_state_dict({k: v + 1 for k, v in model.state_dict().items()}),
        ]

    def test_each_call_reads_them_as_they_are(self):
        compiled = self.compile()
        first, norm, _ = self.model
        for change in [
            lambda: None,
            lambda: first.weight.data[3].zero_(),
            lambda: first.weight.detach().numpy().__setitem__((700, 9), 50),
            lambda: norm.running_mean.data[901].add_(40),
            *self.recorded_changes(),
        ]:
            change()
            self.check(compiled)
        self.assertEqual((count(self.messages, "func.func"), self.packings()), (1, 0))

    def test_frozen_ones_are_packed_again_after_a_recorded_change(self):
        compiled = self.compile(options=FROZEN)
        for packings, change in enumerate(self.recorded_changes(), 1):
            change()
            self.check(compiled)
            self.check(compiled)
            self.assertEqual((count(self.messages, "func.func"), self.packings()), (1, packings))

    def test_copies_of_a_layer_that_is_compiled_for_five_shapes(self):
        layer = nn.Linear(4096, 4096)
        inputs = [torch.randn(rows, 4096) for rows in (1, 3, 24, 50, 200)]
        expected = list(map(layer, inputs))
        self.check(self.compile())
        for options, copies in (None, 0), (FROZEN, 1):
            torch.compiler.reset()
            compiled = self.compile(layer, options=options, dynamic=False)
            gc.collect()
            before = resident_bytes()
            for x, y in zip(inputs, expected, strict=True):
                assert_close(compiled(x), y, 5e-5)
            self.assertLess(resident_bytes() - before, (copies + 0.6) * layer.weight.nbytes)

    def test_a_change_reaches_every_frozen_graph(self):
        compiled = self.compile(options=FROZEN, dynamic=False)
        for change in self.recorded_changes():
            change()
            for rows in 20, 9:
                self.check(compiled, x=self.x[:rows])

    def test_a_new_graph_does_not_inherit_an_old_copy(self):
        # Dynamo tells the two apart by `dynamic`, and so keeps the first one's kernel.
        self.check(self.compile(options=FROZEN))
        self.model[0].weight.data[3].add_(1)
        self.check(self.compile(options=FROZEN, dynamic=False))

    def test_inductors_setting_freezes_unless_the_option_is_given(self):
        with torch._inductor.config.patch(freezing=True):
            self.check(self.compile(options={"freezing": False}))
            self.assertEqual(self.packings(), 0)
            self.check(self.compile())
            self.assertEqual(self.packings(), 1)

    def test_modes_and_options(self):
        for mode in "max-autotune", "reduce-overhead":
            self.check(self.compile(mode=mode))
        self.assertEqual(self.packings(), 0)
        for wrong, message in [
            ({"mode": "fastest"}, "fastest"),
            ({"options": {"freeze": True}}, "no option 'freeze'; it has freezing"),
            ({"options": {"freezing": "0"}}, "'freezing' is '0', expected True or False"),
        ]:
            self.assertRaisesRegex(Exception, message, self.compile(**wrong), self.x)

    def test_models_that_share_a_graph(self):
        for options, packings in (None, 0), (FROZEN, 2):
            models, x = [nn.Linear(6, 7) for _ in range(2)], torch.randn(3, 6)
            self.messages.clear()
            call = self.compile(lambda model, x: model(x), options=options)
            for number in 0, 1, 0, 1:
                assert_close(call(models[number], x), models[number](x), 5e-5)
            self.assertEqual((count(self.messages, "func.func"), self.packings()), (1, packings))
            memory = weakref.ref(models.pop().weight.untyped_storage())
            gc.collect()
            self.assertIsNone(memory())

    def test_inference_mode(self):
        with torch.inference_mode():
            inside = nn.Linear(256, 100)
            for model, options in (self.model[0], None), (self.model[0], FROZEN), (inside, None):
                compiled = self.compile(model, options=options)
                self.check(compiled, model)
                model.weight[3, 5] += 9
                self.check(compiled, model)
            self.check(self.compile(inside, options=FROZEN), inside)
        self.assertEqual(self.packings(), 3)


if __name__ == "__main__":
    unittest.main()
