"""A sentence embedder with its real weights, through `torch.compile`."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from braid_bench.workload import Contender, Workload, import_torch

_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def _first_call(run: Callable[[], Any], expected: Any) -> Contender:
    """Compiles by calling once. Freezing lets Inductor pack the weights."""
    import torch._inductor.config

    start = time.perf_counter()
    with torch._inductor.config.patch(freezing=True):
        run()
    return Contender(run, expected.numpy(), torch.Tensor.numpy, time.perf_counter() - start)


class Sentences(Workload):
    """From the tokenizer's output to the embeddings."""

    def __init__(self, target: str, lengths: Sequence[int]):
        super().__init__(target)
        import transformers

        self.model = transformers.AutoModel.from_pretrained(_EMBEDDER)
        tokenizer = transformers.AutoTokenizer.from_pretrained(_EMBEDDER)
        # Each of these words is one token, and the tokenizer adds two.
        words = sorted(x for x in tokenizer.get_vocab() if x.isascii() and x.isalpha())
        sentences = [" ".join(self._random.choice(words, max(n - 2, 0))) for n in lengths]
        self.batch = dict(tokenizer(sentences, padding=True, truncation=True, return_tensors="pt"))
        self.expected = self._embed(self.model)

    def _embed(self, model: Any) -> Any:
        import torch

        with torch.no_grad():
            tokens = model(**self.batch).last_hidden_state
        sums = (tokens * self.batch["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(sums)

    def contender(self, name: str, threads: int) -> Contender:
        torch, model = import_torch(threads), self.model
        if name == "braid":
            torch.compiler.reset()
            options = {"freezing": True, "skip_padding": True}
            model = torch.compile(model, backend="braid", dynamic=True, options=options)
        elif name != "pytorch":
            model = torch.compile(model)
        return _first_call(lambda: self._embed(model), self.expected)
