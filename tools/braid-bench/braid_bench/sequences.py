"""The workloads over a batch of sequences of different lengths."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from braid_bench.workload import Contender, Workload, import_torch
from braid_testing import sequences
from braid_testing.elements import Array
from braid_testing.sequences import EXAMPLES, FEED_FORWARD, HEAD_SIZE, HEADS, HIDDEN

_KERNELS = Path(__file__).parent
PAGE_ROWS = 16


class _Batch(Workload):
    def __init__(self, target: str, lengths: Sequence[int]):
        super().__init__(target)
        self.lengths, self.tokens = list(lengths), sum(lengths)
        self.offsets = sequences.offsets_of(lengths)
        self.segments = sequences.segments(self.offsets)
        # The float64 reference is slow, so it takes five sequences from across the batch.
        self.checked = sorted({(len(lengths) - 1) * i // 4 for i in range(5)})
        self.attention_flops = 4 * HIDDEN * sum(x * x for x in lengths)

    def gather(self, sequence: Callable[[int, slice], Any]) -> Array:
        return np.concatenate([sequence(i, self.segments[i]) for i in self.checked])

    def sample(self, rows: Any) -> Array:
        return self.gather(lambda _, segment: rows[segment])


class RaggedAttention(_Batch):
    def __init__(self, target: str, lengths: Sequence[int]):
        super().__init__(target, lengths)
        self.flops = self.attention_flops
        self.inputs = [self.random(self.tokens, HEADS, HEAD_SIZE) for _ in range(3)]
        self.expected = self.gather(lambda _, s: sequences.attend(*(x[s] for x in self.inputs)))

    def contender(self, name: str, threads: int) -> Contender:
        if name.startswith("braid"):
            source, inputs = EXAMPLES / "ragged_attention.mlir", [*self.inputs, self.offsets]
            return self.braid(
                name, source, inputs, threads, self.expected, self.sample, source.stem
            )
        torch = import_torch(threads)
        attend = torch.nn.functional.scaled_dot_product_attention
        cut = [[_by_head(torch, x[s]) for x in self.inputs] for s in self.segments]
        return Contender(
            lambda: [attend(*operands) for operands in cut],
            self.expected,
            lambda results: self.gather(lambda i, _: results[i][0].transpose(0, 1)),
        )


def _by_head(torch: Any, rows: Array) -> Any:
    return torch.from_numpy(rows).transpose(0, 1)[None]


class Decode(_Batch):
    """The `read` contenders only stream the cache once, and so measure memory's bandwidth."""

    tolerance = 1e-3

    def __init__(self, target: str, lengths: Sequence[int]):
        super().__init__(target, lengths)
        self.q = self.random(len(lengths), HEADS, HEAD_SIZE)
        self.cache = self.random(2, self.tokens, HEADS, HEAD_SIZE)
        self.expected = self.gather(lambda i, s: sequences.attend(self.q[[i]], *self.cache[:, s]))

    def paged(self, threads: int) -> Contender:
        """The same rows in pages of 16, which lie in a random order."""
        counts = [-(-length // PAGE_ROWS) for length in self.lengths]
        order = np.random.default_rng(0).permutation(sum(counts)).astype(np.int32)
        pages = self.aligned(np.zeros((2, len(order), PAGE_ROWS, HEADS, HEAD_SIZE), np.float32))
        table = np.zeros((len(counts), max(counts)), np.int32)
        for entries, own, rows in zip(
            table, np.split(order, np.cumsum(counts)), self.segments, strict=False
        ):
            entries[: len(own)], numbers = own, np.arange(rows.stop - rows.start)
            pages[:, own[numbers // PAGE_ROWS], numbers % PAGE_ROWS] = self.cache[:, rows]
        inputs = [self.q, *pages, table, np.diff(self.offsets)]
        source = _KERNELS / "decode.mlir"
        return self.braid(
            "braid", source, inputs, threads, self.expected, lambda x: x[self.checked], "paged"
        )

    def contender(self, name: str, threads: int) -> Contender:
        if name == "braid-paged":
            return self.paged(threads)
        if name.startswith("braid"):
            inputs = [self.q, *self.cache, self.offsets[:-1], np.diff(self.offsets)]
            source = _KERNELS / "decode.mlir"
            return self.braid(
                name, source, inputs, threads, self.expected, lambda x: x[self.checked]
            )
        torch = import_torch(threads)
        k, v = flat = torch.from_numpy(self.cache).view(2, -1)
        if name == "read-sum":
            return Contender(flat.sum, np.asarray(self.cache.sum(dtype=np.float64)))
        if name == "read-dot":
            total = np.einsum("i,i", *flat.numpy(), dtype=np.float64)
            return Contender(lambda: torch.dot(k, v), np.asarray(total))
        attend = torch.nn.functional.scaled_dot_product_attention
        cut = [
            [_by_head(torch, x) for x in (self.q[[i]], *self.cache[:, s])]
            for i, s in enumerate(self.segments)
        ]
        return Contender(
            lambda: [attend(*operands) for operands in cut],
            self.expected,
            lambda results: self.gather(lambda i, _: results[i][0].transpose(0, 1)),
        )


class MultiHead(_Batch):
    """PyTorch's padded batch is as long as its longest sequence. Padding it is not timed."""

    def __init__(self, target: str, lengths: Sequence[int]):
        super().__init__(target, lengths)
        self.x = self.random(self.tokens, HIDDEN)
        self.weights = [self.aligned(x) for x in sequences.encoder_weights(self._random)]
        self.flops = self.attention_flops + 2 * self.tokens * HIDDEN * self.linear_columns()
        self.expected = self.gather(lambda _, s: self.reference(self.x[s]))

    def linear_columns(self) -> int:
        return 4 * HIDDEN

    def reference(self, x: Array) -> Array:
        return sequences.multi_head(x, self.weights)

    def braid_contender(self, name: str, threads: int) -> Contender:
        example = (EXAMPLES / "encoder_layer.mlir").read_text()
        source = example + (_KERNELS / "multi_head.mlir").read_text()
        inputs = [self.x, self.offsets, *self.weights[:8]]
        return self.braid(name, source, inputs, threads, self.expected, self.sample)

    def layer(self, torch: Any) -> Any:
        layer = torch.nn.TransformerEncoderLayer(HIDDEN, HEADS, FEED_FORWARD, batch_first=True)
        w = [torch.from_numpy(x.T) for x in self.weights]
        layer.self_attn.in_proj_weight.copy_(torch.cat(w[0:6:2]))
        layer.self_attn.in_proj_bias.copy_(torch.cat(w[1:6:2]))
        parts = layer.self_attn.out_proj, layer.norm1, layer.linear1, layer.linear2, layer.norm2
        for part, weight, bias in zip(parts, w[6::2], w[7::2], strict=True):
            part.weight.copy_(weight)
            part.bias.copy_(bias)
        return layer.eval()

    def finish(self, layer: Any, x: Any, attended: Any) -> Any:
        return layer.self_attn.out_proj(attended)

    def contender(self, name: str, threads: int) -> Contender:
        if name.startswith("braid"):
            return self.braid_contender(name, threads)
        torch = import_torch(threads)
        layer, x = self.layer(torch), torch.from_numpy(self.x)
        attend = torch.nn.functional.scaled_dot_product_attention

        def project(rows: Any) -> Any:
            weight, bias = layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias
            qkv = torch.nn.functional.linear(rows, weight, bias)
            return qkv.unflatten(-1, (3, HEADS, HEAD_SIZE)).permute(2, 0, 3, 1, 4)

        def merge(heads: Any) -> Any:
            return heads.transpose(1, 2).flatten(2)

        if name == "pytorch-packed":

            def packed() -> Any:
                parts = project(x[None]).split(self.lengths, 3)
                return self.finish(layer, x, torch.cat([merge(attend(*p))[0] for p in parts]))

            return Contender(packed, self.expected, self.sample)

        def view(batch: Any) -> Array:
            return self.gather(lambda i, _: batch[i][: self.lengths[i]])

        if name == "pytorch-nested":
            with warnings.catch_warnings(action="ignore"):
                nested = torch.nested.nested_tensor(list(x.split(self.lengths)))
            return Contender(lambda: layer(nested), self.expected, view)
        padded = torch.nn.utils.rnn.pad_sequence(x.split(self.lengths), batch_first=True)
        mask = torch.arange(padded.shape[1]) < torch.tensor(self.lengths).view(-1, 1, 1, 1)
        return Contender(
            lambda: self.finish(layer, padded, merge(attend(*project(padded), mask))),
            self.expected,
            view,
        )


class Encoder(MultiHead):
    def linear_columns(self) -> int:
        return 4 * HIDDEN + 2 * FEED_FORWARD

    def reference(self, x: Array) -> Array:
        return sequences.encoder_layer(x, self.weights)

    def braid_contender(self, name: str, threads: int) -> Contender:
        source, inputs = EXAMPLES / "encoder_layer.mlir", [self.x, self.offsets, *self.weights]
        return self.braid(name, source, inputs, threads, self.expected, self.sample, source.stem)

    def finish(self, layer: Any, x: Any, attended: Any) -> Any:
        h = layer.norm1(layer.self_attn.out_proj(attended).add_(x))
        return layer.norm2(layer.linear2(layer.linear1(h).relu_()).add_(h))
