# RUN: %python %s
# REQUIRES: torch
"""torch.compile(backend="braid") against eager PyTorch."""

import copy
import re
import unittest

import torch
from compiled import Case, perturbed
from helpers import count
from torch import nn
from torch.nn import functional as F


class Ops(Case):
    def test_pointwise_and_reductions(self):
        def function(x, w, ids):
            y = x @ w
            size = y.abs() + 0.1
            return [
                torch.add(y, ids, alpha=2) - 3 / size + torch.sub(1.5, y) * ids.sum(),
                y.exp() + size.log() + size.sqrt() * size.rsqrt() + y.sin() * y.cos() + y.erf(),
                size**1.3 + y**2 - y**3 + size**-0.5 + ids / 2,
                F.gelu(y) + F.gelu(y, approximate="tanh") + F.silu(y) + y.sigmoid() + y.tanh(),
                F.leaky_relu(y) + F.relu6(y) + F.hardswish(y) + y.clamp(-1, 1) + F.glu(y)[..., :1],
                torch.where((y > 0) & ~(ids == 1) | (y <= -1), y, -y).masked_fill(ids > 2, 9),
                torch.maximum(y, y.mean(0)) + y.amin(1, True) + y.amax() + y.var((0, 2))[:, None],
                (y > 0).sum(-1) + (y > 3).any(2) + (y > -3).all(-1),
                y.softmax(1)
                + y.log_softmax(-1)
                + F.layer_norm(y, y.shape[1:])
                + F.rms_norm(y, [6]),
                (10 * y).long() * ids,
                y.double() * torch.tensor(0.1, dtype=torch.float64),
                y.tril(1) + torch.ones_like(y) + torch.arange(3, 15, 2) + y.size(0),
                y.half() + y.bfloat16(),
            ]

        def inputs(*shape):
            return torch.randn(*shape, 5), torch.randn(5, 6), torch.randint(4, (*shape, 1))

        self.check(function, inputs(2, 3), inputs(4, 7), tolerance=2e-4, dynamic=None, kernels=2)

    def test_views_and_gathers(self):
        def function(x, w, ids):
            y = x @ w
            a, b, c = y.split([1, 2, 3], -1)
            return [
                y.permute(2, 0, 1).reshape(-1, x.shape[0]) + 1,
                y.view(-1, 2, 3)[1:-1:2, -1, 1:] * 2,
                torch.cat([c, a.expand_as(b), b], -1),
                torch.stack(y.unbind(-1)[::2], 1),
                F.pad(y, (1, 2, 0, 1), value=3),
                F.embedding(ids, w) + y[0, 0, ids - 3].unsqueeze(-1),
                y.index_select(2, ids[0]),
                y.gather(2, ids[None, :, :2]),
                y[ids[0, :2] // 5, ids[1, :2] // 5] - 1,
                y[:, 9:] + 1,
                y.transpose(0, 1),
            ]

        def inputs(*shape):
            return torch.randn(*shape, 5), torch.randn(5, 6), torch.randint(5, (2, 4))

        torch._dynamo.mark_dynamic((first := inputs(3, 4))[0], 0)
        self.check(function, first, inputs(7, 4))

    def test_rarer_functions(self):
        def function(x, w, ids):
            y = x @ w
            n, size = ids + (y > 99), y.abs() + 0.1
            return [
                F.softplus(9 * y) + F.softplus(y, 2, 1) + F.logsigmoid(y) + F.mish(30 * y),
                F.softplus(-9 - size) + F.mish(-9 - size),
                (y / 1e4).expm1(),
                F.elu(y) + F.selu(y) + F.prelu(y, w[0, :1]) + F.threshold(y, 0.2, 3) + y.sign(),
                y.floor() + 3 * y.ceil() + 9 * y.trunc() + (n / 2).round(),
                y.exp2() + size.log2() + size.log10() + size.log1p() + 3**y + size**y,
                n // 3 + 10 * (n % -4) + 100 * torch.div(7, n * 2 + 1, rounding_mode="floor"),
                y.log().nan_to_num(2) + y.log().isnan() + (1 / n).isinf(),
                F.normalize(y, dim=1) + y.norm(1, (0, 2), keepdim=True) + y.max(0)[0] + y.min(),
                n.argmax(1),
                y.log().argmin(-1, True) + y.argmax(),
            ]

        def inputs(*shape):
            return torch.randn(*shape, 5), torch.randn(5, 6), torch.randint(-9, 9, (*shape, 1))

        self.check(function, inputs(2, 3), inputs(4, 7), dynamic=None, kernels=2)

    def test_rarer_moves(self):
        def function(x, w):
            y = x @ w
            z = y + 1
            z[1:-1, :, 1::2], z[:, -2], z[0] = y[2:, :, :3], 5, y[1] * 2
            return [
                z,
                y.flip(0, -1),
                torch.ops.aten._unsafe_index(y, [None, torch.arange(2) * 2]),
                y.roll((-5, 1, 12), (0, 1, 2)) + y.roll(7),
                y.repeat(2, 1, 3, 2),
                y.unfold(0, 2, 2) * 2,
                F.pad(y, (2, 1), mode="circular"),
                y.cumsum(-1) + (y > 0).cumsum(1),
            ]

        def inputs(rows):
            return torch.randn(rows, 3, 5), torch.randn(5, 6)

        self.check(function, inputs(5), inputs(8), dynamic=None, kernels=2)

    def test_a_channels_last_pooling_does_not_end_a_kernel(self):
        model = nn.Sequential(nn.Conv2d(8, 9, 3), nn.AdaptiveAvgPool2d(1), nn.Conv2d(9, 4, 1))
        self.check(model, [torch.randn(2, 6, 7, 8).permute(0, 3, 1, 2)])

    def test_convolutions(self):
        model = nn.Sequential(
            nn.Conv2d(3, 10, 3, stride=2, padding=1),
            nn.BatchNorm2d(10),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(10, 12, (3, 1), padding=(2, 0), dilation=2, groups=2, bias=False),
            nn.GroupNorm(3, 12),
            nn.Conv2d(12, 12, 3, padding=1, groups=12),
            nn.AvgPool2d(2),
            nn.Flatten(2),
            nn.Conv1d(12, 9, 2),
        )
        self.check(
            perturbed(model), [torch.randn(2, 3, 21, 19)], [torch.randn(3, 3, 30, 26)], kernels=2
        )

    def test_strides_are_those_of_pytorch(self):
        model = nn.Conv2d(8, 9, 3).to(memory_format=torch.channels_last)
        x = torch.randn(2, 8, 6, 7).to(memory_format=torch.channels_last)
        compiled = self.check(
            lambda x: model(x).as_strided((5, 7), (11, 2)), [x], kept=["as_strided"]
        )
        self.assertEqual(compiled(x).stride(), (11, 2))

    def test_attention(self):
        def function(q, k, v, seen):
            return [
                F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
                F.scaled_dot_product_attention(q[:, :2], k, v, seen, scale=0.3),
                F.scaled_dot_product_attention(q[0, :2], k[0], v[0, ..., :5], seen),
            ]

        for dtype, tolerance in (torch.float32, 5e-5), (torch.bfloat16, 3e-2):
            self.messages.clear()
            q, k, v = (
                torch.randn(2, *shape, 12, dtype=dtype) for shape in [(4, 9), (2, 13), (2, 13)]
            )
            seen = torch.rand(9, 13) > 0.5
            seen[3] = False
            self.check(function, [q, k, v, seen], tolerance=tolerance, dynamic=False)

    def test_what_braid_does_not_take(self):
        def function(x, w):
            y = (x @ w).cumprod(0).sort(-1).values
            z = (y @ w.T).relu()
            return z, torch.fft.rfft(z).abs(), x.long() @ w.long()

        inputs = torch.randn(4, 5), torch.randn(5, 6)
        kept = ["_fft_r2c", "abs", "cumprod", "mm"]
        self.check(function, inputs, kernels=2, kept=kept)

    def test_bad_index_raises_what_pytorch_does(self):
        model = nn.Sequential(nn.Embedding(5, 8), nn.Linear(8, 3))
        compiled = self.check(model, [torch.tensor([0, 4])])
        for wrong in 5, -1:
            self.assertRaises(IndexError, compiled, torch.tensor([0, wrong]))
        self.messages.clear()

    def test_mutation_and_random_numbers(self):
        def function(x, state):
            state.add_(x @ state.mT @ state)
            return state[0], torch.rand(3) + (x @ x.T)[0] * torch.rand(3)

        x, state = torch.randn(3, 4), torch.randn(3, 4)
        results = []
        for each in function, torch.compile(function, backend="braid"):
            torch.manual_seed(1)
            results.append((each(x, own := state.clone()), own))
            self.assertEqual(results[-1][0][0].data_ptr(), own.data_ptr())
        self.compare(*results)


class Models(Case):
    def test_encoder_layers_fast_path(self):
        for options in {"activation": "gelu"}, {"norm_first": True}:
            layer = perturbed(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **options))
            x, padding = torch.randn(3, 7, 16), torch.arange(7) >= torch.tensor([[7], [2], [5]])
            hidden = nn.Transformer.generate_square_subsequent_mask(7)
            for args in [x], [x, None, padding], [x, hidden]:
                self.messages.clear()
                torch.compiler.reset()
                self.check(layer, args)
                self.assertRegex("".join(self.messages), "chain of .*product.*softmax, product")

    def test_products_are_narrow_in_bf16_and_under_autocast(self):
        model = nn.Sequential(
            nn.Conv1d(8, 16, 3),
            nn.ConvTranspose1d(16, 7, 2, 2),
            nn.TransformerEncoderLayer(16, 2, 24, batch_first=True),
            nn.Linear(16, 5),
        )
        model, x = perturbed(model), torch.randn(3, 8, 10)
        expected = model(x)
        for autocast in True, False:
            self.messages.clear()
            model, x = (model, x) if autocast else (model.bfloat16(), x.bfloat16())
            compiled = torch.compile(model, backend="braid", options={"freezing": True})
            with torch.autocast("cpu", enabled=autocast):
                self.compare(compiled(x), expected.bfloat16(), 3e-2)
            self.assertEqual((self.kernels(), self.kept()), (1, []))
            product = r'"reduction"\]}\n +ins\(.*x(\w+)>, .*x(\w+)>\) outs\(.*x(\w+)>'
            types = re.findall(product, "".join(self.messages))
            self.assertEqual(types, [("bf16", "bf16", "f32")] * 9)

    def test_fused_ops_called_directly(self):
        layer = perturbed(nn.MultiheadAttention(16, 4, batch_first=True))
        weights = [x.detach() for x in layer.parameters()]

        def function(x, y, padding):
            return [
                torch._native_multi_head_attention(
                    x, x, x, 16, 4, *weights, padding, True, True, 1
                ),
                torch._native_multi_head_attention(x, y, y, 16, 4, *weights, None, True, False),
                layer(x, x, x, need_weights=False),
            ]

        padding = torch.arange(5) >= torch.tensor([[5], [2]])
        self.check(function, [torch.randn(2, 5, 16), torch.randn(2, 5, 16), padding])

    def test_dynamic_shapes_compile_once(self):
        layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
        model = perturbed(nn.TransformerEncoder(layer, 2))
        calls = ([torch.randn(*shape, 16)] for shape in [(3, 7), (2, 50), (9, 2)])
        self.check(model, *calls, dynamic=True)
        self.assertEqual(count(self.messages, "packing"), 1)
        self.assertRegex("".join(self.messages), "chain of .*product.*softmax, product")

    def test_gradients(self):
        model = nn.Sequential(nn.Linear(6, 7), nn.BatchNorm1d(7), nn.GELU(), nn.Linear(7, 2))
        twin, x = copy.deepcopy(model), torch.randn(5, 6)
        compiled = torch.compile(model, backend="braid")
        for _ in range(2):
            for each, own in (compiled, model), (twin, twin):
                with torch.enable_grad():
                    each.train()(x).square().sum().backward()
                torch.optim.SGD(own.parameters(), 0.01).step()
            self.compare(model[0].weight.grad, twin[0].weight.grad)
            self.compare(compiled.eval()(x), twin.eval()(x))
        self.assertEqual(self.kernels(), 1)

    def test_jagged_input(self):
        model = nn.Sequential(nn.Linear(6, 7), nn.ReLU())
        x = torch.nested.nested_tensor([torch.randn(n, 6) for n in (3, 8)], layout=torch.jagged)
        self.compare(torch.compile(model, backend="braid")(x).values(), model(x).values())


if __name__ == "__main__":
    unittest.main()
