# RUN: %python %s
# REQUIRES: torch
"""Padded batches, jagged tensors, `flex_attention` and experts through torch.compile."""

import unittest

import torch
from compiled import Case, perturbed
from torch import nn
from torch.nn import functional as F
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

SKIP = {"skip_padding": True}


def hide(*lengths):
    return torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None]


def encoder(**options):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
    return perturbed(nn.TransformerEncoder(layer, 3, **options))


class Padding(Case):
    def test_an_encoder_is_as_eager_without_the_option(self):
        model = encoder(norm=nn.LayerNorm(16))
        masks = hide(9, 2, 5), hide(9, 2, 5).flip(1), hide(3, 30), hide(4, 4)
        calls = [(torch.randn(*x.shape, 16), None, x) for x in masks]
        self.check(model, *calls, dynamic=True)

    def test_an_encoder_that_eager_leaves_padded(self):
        self.check(
            encoder(enable_nested_tensor=False), (torch.randn(3, 9, 16), None, hide(9, 2, 5))
        )

    def test_the_option_gives_zeros(self):
        model, x, mask = (
            encoder(enable_nested_tensor=False),
            torch.randn(3, 9, 16),
            hide(9, 2, 5).flip(1),
        )
        y = torch.compile(model, backend="braid", options=SKIP)(x, None, mask)
        self.compare(y, model(x, None, mask).masked_fill(mask[..., None], 0))

    def test_what_follows_gets_true_padding(self):
        model, mix = encoder(enable_nested_tensor=False), nn.Conv1d(16, 16, 3, padding=1)

        def convolved(x, mask):
            return mix(model(x, None, mask).mT).mT

        def in_pytorch(x, mask):
            return model(x, None, mask).cummax(1)[0]

        def broken(x, mask):
            y = model(x, None, mask)
            torch._dynamo.graph_break()
            return mix(y.mT).mT

        def called(x, mask):
            # Dynamo gives up on this frame, and compiles the model's apart.
            for _ in range(1):
                torch._dynamo.graph_break()
            return model(x, None, mask).cumsum(1)

        def changed(x, mask):
            x.copy_(model(x, None, mask))
            return x.sum(1)

        x, mask = torch.randn(3, 9, 16), hide(9, 2, 5).flip(1)
        for function in convolved, in_pytorch, broken, called, changed:
            with self.subTest(function.__name__):
                torch.compiler.reset()
                own, other = x.clone(), x.clone()
                actual = torch.compile(function, backend="braid", options=SKIP)(own, mask)
                self.compare((actual, own), (function(other, mask), other))


class Jagged(Case):
    def test_a_layer_is_one_kernel(self):
        qkv, norm = nn.Linear(16, 48), perturbed(nn.LayerNorm(16))

        def layer(x, causal):
            q, k, v = (y.unflatten(-1, (2, 8)).transpose(1, 2) for y in qkv(norm(x)).chunk(3, -1))
            y = F.scaled_dot_product_attention(q, k, v, is_causal=causal)
            return x + y.transpose(1, 2).flatten(-2)

        for causal in False, True:
            compiled = torch.compile(layer, backend="braid", fullgraph=True)
            for lengths in (7, 1, 40), (3, 0, 9):
                parts = [torch.randn(n, 16) for n in lengths]
                y = compiled(torch.nested.nested_tensor(parts, layout=torch.jagged), causal)
                self.compare(list(y.unbind()), [layer(x[None], causal)[0] for x in parts])
        self.assertEqual(self.kept(), [])
        self.assertIn("softmax, product", "".join(self.messages))


class Flex(Case):
    def test_functions_and_grouped_heads(self):
        slopes, documents = torch.rand(4), torch.arange(37) // 11

        def sees(_b, _h, i, j):
            return (i >= j) & (documents[i] == documents[j]) & (i != 5)

        def attend(q, k, v):
            def alibi(score, _b, h, i, j):
                return 3 * torch.tanh(score / 3) + slopes[h] * (j - i)

            return flex_attention(q.transpose(1, 2), k, v, alibi, mask, enable_gqa=True)

        mask = create_block_mask(sees, None, None, 37, 37, device="cpu")
        self.check(attend, (torch.randn(2, 37, 4, 8), *torch.randn(2, 2, 2, 37, 8)))
        self.assertIn("softmax, product", "".join(self.messages))

    def test_plain(self):
        self.check(
            lambda q: flex_attention(q, q, q),
            (torch.randn(2, 3, 9, 8),),
            (torch.randn(2, 3, 70, 8),),
            dynamic=True,
        )


class Routing(Case):
    def test_experts(self):
        router, weights = nn.Linear(16, 5), torch.randn(5, 24, 16)

        def experts(x):
            shares, chosen = router(x).softmax(-1).topk(2)
            ordered, order = chosen.flatten().sort(stable=True)
            ends = torch.histc(ordered.float(), 5, 0, 4).cumsum(0, dtype=torch.int32)
            y = torch._grouped_mm(x[order // 2].bfloat16(), weights.bfloat16().mT, ends).float()
            return x.new_zeros(len(x), 24).index_add(
                0, order // 2, y * shares.flatten()[order, None]
            )

        self.check(
            experts, *((torch.randn(n, 16),) for n in (3, 70, 2)), dynamic=True, tolerance=1e-2
        )

    def test_choosing_from_long_rows(self):
        def choose(x, w):
            y = (x @ w).round().clamp(-9, 9).masked_fill(w[0] > 2.5, torch.nan)
            own = [y.topk(k, largest=largest) for k in (1, 5) for largest in (True, False)]
            # PyTorch leaves the order of equal elements open.
            return [
                (values, y.gather(1, places), places.sort()[0].diff().min() > 0)
                for values, places in own[2:]
            ], own[0][0]

        x, w = torch.randint(-2, 3, (3, 4)).float(), torch.randint(-3, 4, (4, 700)).float()
        torch.testing.assert_close(
            torch.compile(choose, backend="braid")(x, w), choose(x, w), equal_nan=True
        )
        self.assertEqual(self.kept(), [])

    def test_sorting_and_running_sums(self):
        def order(x, keys):
            return (
                x @ x.T,
                keys.sort(stable=True),
                keys.sort(descending=True, stable=True),
                x.cumsum(0),
                keys.cumsum(0),
            )

        calls = [
            (torch.randn(n, 3), torch.randint(-4, 9, (n,))) for n in (5, 2, 4, 64, 65, 127, 300)
        ]
        self.check(order, *calls, dynamic=True)

    def test_writes_to_an_input(self):
        def store(cache, at, x):
            before = cache.sum(1) @ x[0].T
            cache[:, at] = x @ x[0].T @ x[0]
            return before, cache.sum(1) @ x[0].T

        compiled = torch.compile(store, backend="braid", fullgraph=True)
        own, other = (cache := torch.randn(2, 9, 4)), cache.clone()
        for at in [0, 1, 2], [-1, 4, 3]:
            arguments = torch.tensor(at), torch.randn(2, 3, 4)
            self.compare((compiled(own, *arguments), own), (store(other, *arguments), other))
        self.assertEqual(self.kernels(), 1)


if __name__ == "__main__":
    unittest.main()
