# RUN: %python %s
# REQUIRES: torch, transformers
"""Hugging Face's architectures, tiny and with seeded weights."""

import runpy
import unittest

import torch
import transformers
from helpers import EXAMPLES, assert_close, count, logged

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

    def test_sentence_embeddings(self):
        example = runpy.run_path(EXAMPLES / "sentence_embeddings.py")
        model = build("BertModel", **SMALL)
        embed = example["Embedder"](model)
        left_padded = {name: x.flip(1) for name, x in tokens(2, 6).items()}
        for batch in tokens(9, 1, 40, 17), left_padded:
            batch["token_type_ids"] = batch["input_ids"] % 2
            assert_close(embed(batch), example["embed_padded"](model, batch))
        self.assertLessEqual(count(self.messages, "compiling"), 1)
        self.assertNotIn("one after another", "".join(self.messages))


if __name__ == "__main__":
    unittest.main()
