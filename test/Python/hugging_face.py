# RUN: %python %s
# REQUIRES: torch, transformers
"""Hugging Face's architectures, tiny and with seeded weights."""

import unittest

import torch
import transformers
from helpers import assert_close, count, logged

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}


def build(name, **config):
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**config)).eval()
    for tensor in model.state_dict().values():
        tensor.add_(0.2 * torch.rand_like(tensor) - 0.1 if tensor.is_floating_point() else 0)
    return model


def tokens(*lengths):
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    return {"input_ids": torch.randint(90, mask.shape), "attention_mask": mask}


class Models(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        torch.compiler.reset()
        self.enterContext(torch.no_grad())
        self.messages = self.enterContext(logged())

    def check(self, model, *calls, attentions=2, dynamic=False):
        """The whole model must be one kernel, whatever the call."""
        compiled = torch.compile(model, backend="braid", dynamic=dynamic)
        for inputs in calls:
            assert_close(compiled(**inputs)[0], model(**inputs)[0], 1e-4)
        (plan,) = (x for x in self.messages if x.startswith("packing"))
        # A chain of dynamic sizes can have several plans.
        fused = {x.partition(": ")[0] for x in plan.splitlines() if "softmax, product" in x}
        self.assertEqual(len(fused), attentions)
        self.assertEqual(count(self.messages, "PyTorch repeats"), 0)

    def test_bert(self):
        self.check(build("BertModel", **SMALL), tokens(9, 4, 7), tokens(3, 40), dynamic=True)

    def test_gpt2(self):
        model = build(
            "GPT2LMHeadModel",
            n_embd=32,
            n_layer=2,
            n_head=4,
            vocab_size=99,
            bos_token_id=0,
            eos_token_id=0,
        )
        self.check(model, tokens(9, 4, 7), tokens(3, 40), dynamic=True)

    def test_llama(self):
        self.check(
            build("LlamaForCausalLM", **SMALL, num_key_value_heads=2, vocab_size=99), tokens(11)
        )

    def test_vit(self):
        model = build("ViTForImageClassification", **SMALL, image_size=24, patch_size=8)
        self.check(model, {"pixel_values": torch.randn(2, 3, 24, 24)})

    def test_resnet(self):
        model = build(
            "ResNetForImageClassification", embedding_size=8, hidden_sizes=[32, 48], depths=[1, 1]
        )
        self.check(model, {"pixel_values": torch.randn(1, 3, 40, 40)}, attentions=0)

    def test_skipping_padding(self):
        t5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
        relative = {
            "relative_attention": True,
            "position_buckets": 8,
            "pos_att_type": ["p2c", "c2p"],
        }
        for name, config in {
            "BertModel": SMALL,
            "RobertaModel": SMALL,
            "ModernBertModel": {**SMALL, "local_attention": 8},
            "T5EncoderModel": t5,
            "DebertaV2Model": {**SMALL, **relative},
            "LlamaModel": {**SMALL, "num_key_value_heads": 2, "use_cache": False},
        }.items():
            torch.compiler.reset()
            model = build(name, **config)
            compiled = torch.compile(
                model, backend="braid", dynamic=True, options={"skip_padding": True}
            )
            holes = {**tokens(9, 9), "attention_mask": torch.tensor([[0, 1, 0] * 3, [1, 1, 0] * 3])}
            for batch in tokens(9, 1, 40), {x: y.flip(1) for x, y in tokens(2, 6).items()}, holes:
                with self.subTest(name):
                    expected = model(**batch)[0] * batch["attention_mask"][..., None]
                    assert_close(compiled(**batch)[0], expected, 1e-4)
        self.assertNotRegex("".join(self.messages), "padding is|one after another|PyTorch keeps")

    def test_a_mixture_of_experts(self):
        model = build("MixtralModel", **SMALL, num_key_value_heads=2, use_cache=False)
        self.check(model, tokens(9, 4, 7))


if __name__ == "__main__":
    unittest.main()
