"""A sentence embedder with its real weights, through the Python package."""

import runpy
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from braid_bench.workload import Contender, Workload, import_torch

_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_EXAMPLE = Path(__file__).parents[3] / "docs" / "examples" / "sentence_embeddings.py"


def _first_call(run: Callable[[], Any], expected: Any) -> Contender:
    """Compiles by calling once. Freezing lets Inductor pack the weights."""
    import torch._inductor.config

    start = time.perf_counter()
    with torch._inductor.config.patch(freezing=True):
        run()
    return Contender(run, expected.numpy(), torch.Tensor.numpy, time.perf_counter() - start)


class Sentences(Workload):
    """From the tokenizer's output to the embeddings, as the manual's example does it."""

    def __init__(self, target: str, lengths: Sequence[int]):
        super().__init__(target)
        import transformers

        self.example = runpy.run_path(str(_EXAMPLE))
        self.model = transformers.AutoModel.from_pretrained(_EMBEDDER)
        tokenizer = transformers.AutoTokenizer.from_pretrained(_EMBEDDER)
        # Each of these words is one token, and the tokenizer adds two.
        words = sorted(x for x in tokenizer.get_vocab() if x.isascii() and x.isalpha())
        sentences = [" ".join(self._random.choice(words, max(n - 2, 0))) for n in lengths]
        self.batch = dict(tokenizer(sentences, padding=True, truncation=True, return_tensors="pt"))
        self.expected = self.example["embed_padded"](self.model, self.batch)

    def contender(self, name: str, threads: int) -> Contender:
        torch, model = import_torch(threads), self.model
        if name == "braid":
            torch.compiler.reset()
            embed = self.example["Embedder"](model, threads)
            return _first_call(lambda: embed(self.batch), self.expected)
        model = model if name == "pytorch" else torch.compile(model)
        return _first_call(lambda: self.example["embed_padded"](model, self.batch), self.expected)
