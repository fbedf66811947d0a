# RUN: %python %s
# REQUIRES: torch
"""docs/examples/generate.py and a static cache, against Hugging Face's own generation."""

import importlib.util
import runpy
import unittest

import torch
from compiled import Case, perturbed
from helpers import EXAMPLES

PROMPTS = [[5, 9, 2], [7], list(range(3, 40))]


def make_llama():
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=96,
        intermediate_size=160,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        vocab_size=101,
        initializer_range=0.3,
        eos_token_id=None,
    )
    return perturbed(transformers.LlamaForCausalLM(config))


def continue_greedily(llama, prompt, count, **options):
    tokens = llama.generate(
        torch.tensor([prompt]), do_sample=False, max_new_tokens=count, **options
    )
    return tokens[0, len(prompt) :].tolist()


@unittest.skipUnless(importlib.util.find_spec("transformers"), "needs transformers")
class Generation(Case):
    def test_example(self):
        example = runpy.run_path(str(EXAMPLES / "generate.py"))
        for bits in 32, 8, 4:
            llama = make_llama()
            steps = example["Generator"](llama, bits).generate(PROMPTS, 20)
            actual = torch.stack(list(steps), 1).tolist()
            for layer in llama.modules():
                if isinstance(layer, torch.nn.Linear) and bits < 32:
                    codes, scales = example["store"](layer.weight, bits)
                    codes = (
                        codes if bits == 8 else torch.cat([codes & 15, codes >> 4], 2).char() - 8
                    )
                    layer.weight.copy_((codes * scales.float()).flatten(1))
            table = llama.model.embed_tokens.weight
            table.copy_(example["store"](table, max(bits, 16)))
            self.assertEqual(actual, [continue_greedily(llama, x, 20) for x in PROMPTS])

    def test_static_cache(self):
        llama = make_llama()
        expected = continue_greedily(llama, PROMPTS[2], 12)
        llama.forward = torch.compile(llama.forward, backend="braid")
        self.assertEqual(
            continue_greedily(llama, PROMPTS[2], 12, cache_implementation="static"), expected
        )
        self.assertTrue(any("memref<" in text for text in self.messages))


if __name__ == "__main__":
    unittest.main()
