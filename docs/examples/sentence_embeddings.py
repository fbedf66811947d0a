"""Sentence embeddings from a BERT model of Hugging Face, without padding.

    python sentence_embeddings.py "A first sentence." "And one that is a good deal longer."

The encoder is written for one sentence. Braid runs its linear layers once over the tokens of the
whole batch and its attention for each sentence, in one kernel that serves all batches.
"""

import argparse
from collections.abc import Mapping
from typing import Any

import torch
import transformers

import braid
from braid import Tensor


def encode(
    ids: Tensor,
    types: Tensor,
    positions: Tensor,
    weights: dict[str, Tensor],
    config: tuple[int, int, float],
) -> Tensor:
    layers, heads, eps = config

    def linear(x: Tensor, name: str) -> Tensor:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x: Tensor, name: str) -> Tensor:
        gain, shift = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return braid.layer_norm(x, gain, shift, eps)

    x = weights["embeddings.word_embeddings.weight"][ids]
    x += weights["embeddings.token_type_embeddings.weight"][types]
    x += weights["embeddings.position_embeddings.weight"][positions]
    x = norm(x, "embeddings")
    length, width = x.shape
    for layer in (f"encoder.layer.{number}" for number in range(layers)):
        q, k, v = (
            linear(x, f"{layer}.attention.self.{part}").reshape(length, heads, -1)
            for part in ("query", "key", "value")
        )
        mixed = braid.attention(q, k, v).reshape(length, width)
        x = norm(x + linear(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        hidden = braid.gelu(linear(x, f"{layer}.intermediate.dense"))
        x = norm(x + linear(hidden, f"{layer}.output.dense"), f"{layer}.output")
    return x.sum(0)


class Embedder:
    """Gives the mean of each sentence's token vectors, scaled to length one."""

    def __init__(self, model: Any, threads: int | None = None) -> None:
        config = model.config
        if config.model_type != "bert" or config.hidden_act != "gelu" or config.is_decoder:
            raise ValueError("this example is written for BERT encoders with GELU")
        self._encode = braid.jit(encode, threads=threads).bind(
            weights=model.state_dict(),
            config=(config.num_hidden_layers, config.num_attention_heads, config.layer_norm_eps),
        )

    def __call__(self, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """`batch` is the padded output of a tokenizer."""
        mask = batch["attention_mask"].bool()
        offsets = torch.nn.functional.pad(mask.sum(1).cumsum(0), (1, 0))
        types = batch.get("token_type_ids", torch.zeros_like(batch["input_ids"]))
        tokens = batch["input_ids"][mask], types[mask], mask.nonzero()[:, 1]
        sums = self._encode(*(braid.Ragged(x, offsets, typical=32) for x in tokens))
        return torch.nn.functional.normalize(sums)


def embed_padded(model: Any, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """The usual way, for comparison."""
    with torch.no_grad():
        tokens = model(**batch).last_hidden_state
    return torch.nn.functional.normalize((tokens * batch["attention_mask"][..., None]).sum(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    arguments = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModel.from_pretrained(arguments.model)
    batch = tokenizer(arguments.sentences, padding=True, truncation=True, return_tensors="pt")
    embeddings = Embedder(model)(batch)
    print("cosine similarities:", embeddings @ embeddings.T, sep="\n")
    error = (embeddings - embed_padded(model, batch)).abs().max()
    print(f"largest difference from the padded batch: {error:.1e}")


if __name__ == "__main__":
    main()
