"""Tokens a second of docs/examples/generate.py, beside llama.cpp on the same model.

    generation.py FOLDER_WITH_LLAMA_BENCH_AND_LLAMA_QUANTIZE [--threads 2]

The two take turns, and each keeps its best round. It needs PyTorch, transformers and gguf.
"""

import argparse
import importlib.util
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers
from torch.utils._pytree import tree_leaves

PROMPT, NEW, ROUNDS = 256, 32, 5
KINDS = {32: "f32", 16: "bf16", 8: "q8_0", 4: "q4_0"}


def load_example() -> Any:
    path = Path(__file__).parents[2] / "docs" / "examples" / "generate.py"
    spec = importlib.util.spec_from_file_location("generate", path)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def convert(llama: Any, path: Path) -> None:
    """For timing only: there is no vocabulary, and the rotated pairs keep their order."""
    config, file = llama.config, gguf.GGUFWriter(path, "llama")
    for key, value in {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": config.num_hidden_layers,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "vocab_size": config.vocab_size,
        "tokenizer_model": "none",
    }.items():
        getattr(file, f"add_{key}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in llama.named_parameters():
        file.add_tensor(names.get_name(name, [".weight"]), weight.detach().numpy())
    for part in "header", "kv_data", "tensors":
        getattr(file, f"write_{part}_to_file")()
    file.close()


def rate(count: float, work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return count / (time.perf_counter() - start)


def ask_peer(tools: Path, model: Path, *options: object) -> float:
    command = [tools / "llama-bench", "-m", model, "-t", torch.get_num_threads(), "-r", 1, *options]
    printed = subprocess.check_output([*map(str, command), "-o", "json"], stderr=subprocess.DEVNULL)
    return float(json.loads(printed)[0]["avg_ts"])


def compare(llama: Any, bits: int, tools: Path, model: Path) -> str:
    example, memory = load_example(), torch.rand(1 << 27)
    generator = example.Generator(llama, bits)
    prompt = torch.randint(3, llama.config.vocab_size, (1, PROMPT), generator=torch.manual_seed(0))
    tokens = torch.cat(list(generator.generate(prompt.tolist(), 8)))
    if bits == 32:
        wanted = llama.generate(prompt, do_sample=False, max_new_tokens=8)[0, PROMPT:]
        assert torch.equal(tokens[: len(wanted)], wanted), "other tokens than Hugging Face's"

    def take_turns() -> list[float]:
        steps = generator.generate(prompt.tolist(), NEW + 2)
        ours = [rate(PROMPT, lambda: next(steps))]
        next(steps)
        ours.append(rate(NEW, lambda: list(steps)))
        bandwidth = max(rate(memory.nbytes, memory.sum) for _ in range(3))
        reading = ask_peer(tools, model, "-p", PROMPT, "-n", 0)
        return [*ours, reading, ask_peer(tools, model, "-p", 0, "-n", NEW, "-d", PROMPT), bandwidth]

    rounds = torch.tensor([take_turns() for _ in range(ROUNDS)])
    reading, writing, peer_reading, peer_writing, bandwidth = rounds.amax(0).tolist()
    matrices = [x.weight for x in llama.modules() if isinstance(x, torch.nn.Linear)]
    read = sum(part.nbytes for x in matrices for part in tree_leaves(example.store(x, bits)))
    config = llama.config
    read += (
        8
        * (PROMPT + NEW // 2)
        * config.num_hidden_layers
        * config.num_key_value_heads
        * config.head_dim
    )
    return (
        f"{KINDS[bits]}: prompt {reading:.0f} against {peer_reading:.0f}, "
        f"{reading / peer_reading:.2f}x; "
        f"new {writing:.1f} against {peer_writing:.1f}, {writing / peer_writing:.2f}x, "
        f"{writing * read / bandwidth:.0%} of {bandwidth / 1e9:.0f} GB/s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tools", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--bits", type=int, nargs="+", choices=KINDS, default=list(KINDS))
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(options.threads)
    llama = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    with tempfile.TemporaryDirectory() as folder:
        convert(llama, whole := Path(folder, "whole.gguf"))
        for bits in options.bits:
            command = (
                options.tools / "llama-quantize",
                whole,
                (model := Path(folder, "own.gguf")),
                KINDS[bits],
            )
            subprocess.run(command, check=True, capture_output=True)
            print(compare(llama, bits, options.tools, model), flush=True)


if __name__ == "__main__":
    main()
