"""Generates text from a Llama of Hugging Face's, for a batch of prompts of different lengths.

    python generate.py --bits 8 "The capital of France is" "Once upon a time, in a small town,"

Nothing is padded. The keys and values lie in pages, which each step extends in place.
"""

import argparse
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers

import braid
from braid import Tensor

PAGE_ROWS, GROUP = 16, 32


def store(weight: torch.Tensor, bits: int) -> Any:
    """A matrix in floats, or as codes with a scale for each 32."""
    if bits > 8:
        return weight.to(torch.float32 if bits == 32 else torch.bfloat16)
    groups = weight.float().unflatten(1, (-1, GROUP))
    scales = (groups.abs().amax(2, keepdim=True) / (2 ** (bits - 1) - 1)).half().clamp(min=1e-7)
    codes = (groups / scales).round().clamp(1 - 2 ** (bits - 1), 2 ** (bits - 1) - 1)
    if bits == 8:
        return codes.to(torch.int8), scales
    low, high = (codes + 8).to(torch.uint8).chunk(2, 2)
    return low | high << 4, scales


def linear(x: Tensor, weight: Any) -> Tensor:
    """Braid decodes the weights inside the product's kernel."""
    if isinstance(weight, Tensor):
        return (x.astype(weight.dtype) @ weight.T).astype("float32")
    codes, scales = weight
    if codes.dtype == "uint8":
        codes = braid.concat([codes & 15, codes >> 4], 2).astype("float32") - 8
    return x @ (codes.astype("float32") * scales).reshape(codes.shape[0], -1).T


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
    return braid.concat([low * cos - high * sin, high * cos + low * sin], -1)


@braid.jit
def attend_one(q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Of one sequence, for its one new token."""
    own = q[braid.segment()][:, None]
    result: Tensor = braid.attention(own, keys.swapaxes(0, 1), values.swapaxes(0, 1))
    return result[:, 0]


def forward(
    tokens: Tensor,
    places: Any,
    table: Tensor,
    lengths: Tensor,
    offsets: Tensor | None,
    caches: Any,
    model: Any,
) -> Tensor:
    """The logits after each sequence. Without `offsets`, each has one new token."""
    owners, positions = places
    pages = table.reshape(-1)[owners * table.shape[1] + positions // PAGE_ROWS]
    cos, sin = (x[positions][:, None] for x in model["angles"])

    def norm(x: Tensor, gain: Tensor) -> Tensor:
        return x / braid.sqrt((x * x).mean(-1, keepdims=True) + model["eps"]) * gain

    x = model["embedding"][tokens].astype("float32")
    for layer, (keys, values) in zip(model["layers"], caches, strict=True):
        heads, size = keys.shape[2:]
        qkv = linear(norm(x, layer["gain1"]), layer["qkv"]).reshape(x.shape[0], -1, size)
        qk = rotate(qkv[:, :-heads], cos, sin)
        q = qk[:, :-heads]
        keys[pages, positions % PAGE_ROWS] = qk[:, -heads:]
        values[pages, positions % PAGE_ROWS] = qkv[:, -heads:]
        past = [braid.Paged(cache, table, lengths) for cache in (keys, values)]
        if offsets is None:
            mixed = attend_one(q, *past)
        else:
            mixed = braid.attention(braid.Ragged(q, offsets), *past, causal=True).values
        x = x + linear(mixed.reshape(x.shape[0], -1), layer["out"])
        hidden = norm(x, layer["gain2"])
        x = x + linear(
            braid.silu(linear(hidden, layer["gate"])) * linear(hidden, layer["up"]), layer["down"]
        )
    last = x if offsets is None else x[offsets[1:] - 1]
    return linear(norm(last, model["gain"]), model["head"])


class Generator:
    def __init__(self, llama: Any, bits: int = 32) -> None:
        self.config = config = llama.config
        if config.model_type != "llama" or config.attention_bias or config.mlp_bias:
            raise ValueError("the model must be a Llama without biases")

        def convert(layer: Any) -> dict[str, Any]:
            own, mlp = layer.self_attn, layer.mlp
            matrices = {
                "qkv": torch.cat([own.q_proj.weight, own.k_proj.weight, own.v_proj.weight]),
                "out": own.o_proj.weight,
                "gate": mlp.gate_proj.weight,
                "up": mlp.up_proj.weight,
                "down": mlp.down_proj.weight,
            }
            return {name: store(x, bits) for name, x in matrices.items()} | {
                "gain1": layer.input_layernorm.weight,
                "gain2": layer.post_attention_layernorm.weight,
            }

        angles = llama.model.rotary_emb(
            torch.zeros(0), torch.arange(config.max_position_embeddings)[None]
        )
        model = {
            "embedding": store(llama.model.embed_tokens.weight, max(bits, 16)),
            "angles": [x[0].chunk(2, 1)[0] for x in angles],
            "eps": config.rms_norm_eps,
            "layers": [convert(layer) for layer in llama.model.layers],
            "gain": llama.model.norm.weight,
            "head": store(llama.lm_head.weight, bits),
        }
        # A step is compiled for each size of a batch, and the prompts once for all lengths.
        cache = {"table": [1], "caches": [0]}
        self.step = braid.jit(forward, dynamic=cache).bind(model=model)
        self.read = braid.jit(forward, dynamic={**cache, "tokens": [0], "places": [0]}).bind(
            model=model
        )

    def generate(self, prompts: Sequence[Sequence[int]], count: int) -> Iterator[torch.Tensor]:
        """Yields the likeliest next token of each prompt, `count` times."""
        config, lengths = self.config, torch.tensor([len(x) for x in prompts])
        needed = [-(-(len(x) + count) // PAGE_ROWS) for x in prompts]
        table = torch.nn.utils.rnn.pad_sequence(torch.arange(sum(needed)).split(needed), True)
        shape = sum(needed), PAGE_ROWS, config.num_key_value_heads, config.head_dim
        caches = [(torch.empty(shape), torch.empty(shape)) for _ in range(config.num_hidden_layers)]

        owners, offsets = torch.arange(len(prompts)), torch.tensor([0, *lengths.cumsum(0)])
        places = owners.repeat_interleave(lengths), torch.cat([torch.arange(n) for n in lengths])
        tokens = torch.tensor(list(itertools.chain(*prompts)))
        logits = self.read(tokens, places, table, lengths, offsets, caches)
        # The kernel takes the arrays alone, which spares each step the taking apart of lists.
        step = self.step.compile(owners, (owners, lengths), table, lengths, None, caches)
        arrays = list(itertools.chain(*caches))
        for left in reversed(range(count)):
            yield (tokens := torch.from_numpy(logits.numpy().argmax(1)))
            if left:
                logits = step(tokens, owners, lengths, table, lengths := lengths + 1, *arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--bits", type=int, choices=(32, 16, 8, 4), default=32)
    parser.add_argument("--tokens", type=int, default=32)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    llama = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    prompts = tokenizer(options.prompts).input_ids
    if not all(prompts) or options.tokens < 2:
        parser.error("no prompt may be empty, and there must be at least two tokens")

    steps = Generator(llama, options.bits).generate(prompts, options.tokens)
    tokens = [next(steps), next(steps)]
    start = time.perf_counter()
    tokens += steps
    rate = len(prompts) * (len(tokens) - 2) / (time.perf_counter() - start)
    for prompt, own in zip(options.prompts, torch.stack(tokens, 1).tolist(), strict=True):
        text = itertools.takewhile(lambda token: token != tokenizer.eos_token_id, own)
        print(repr(prompt + tokenizer.decode(list(text))))
    print(f"{rate:.0f} new tokens a second")


if __name__ == "__main__":
    main()
