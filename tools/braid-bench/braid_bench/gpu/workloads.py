"""The f16 workloads, each as IR, as a float64 reference on a sample, and in PyTorch."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from braid_testing import ops, ragged, sequences
from braid_testing.elements import Array
from braid_testing.graph import Graph, Tensor
from braid_testing.kernel import Kernel
from braid_testing.scripts import schedule, scripted
from braid_testing.sequences import FEED_FORWARD, HEAD_SIZE, HEADS, HIDDEN

# Drawing every value would take longer than all the timing. The period is prime, so rows differ.
_PERIOD = 1000003
_CHECKED_ROWS = 48


@dataclass(frozen=True)
class Peer:
    run: Callable[[], Any]
    # From what `run` returns to a tensor like Braid's result.
    view: Callable[[Any], Any] = lambda result: result
    capturable: bool = True


class Workload(ABC):
    graph: Graph
    flops: float
    # Of its only chain, in place of the planner's.
    schedule: str | None = None

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def random(self, shape: Sequence[int | None], scale: float = 1, rows: int = 0) -> Array:
        """`rows` stands for a dynamic size."""
        sizes = [rows if size is None else size for size in shape]
        values = scale * self._random.standard_normal(min(math.prod(sizes), _PERIOD), np.float32)
        return np.resize(values.astype(np.float16), sizes)

    def source(self) -> str:
        return self.graph.text()

    def compile(self, target: str) -> Kernel:
        if not self.schedule:
            return Kernel(self.source(), target)
        return scripted(self.source(), schedule(self.schedule), target=target)

    def make_inputs(self) -> list[Array]:
        return [self.random(x.shape) for x in self.graph.inputs]

    @cached_property
    def inputs(self) -> list[Array]:
        return self.make_inputs()

    def expected(self) -> Array:
        return self.graph.evaluate(self.inputs)[0]

    def sample(self, result: Array) -> Array:
        """The part of a result that `expected` gives."""
        return result

    def has_peer(self, name: str) -> bool:
        """Which of its suite's peers apply, where a suite has several kinds of workload."""
        return True

    @abstractmethod
    def peer(self, torch: Any, name: str, inputs: list[Any]) -> Peer: ...


def _spread(size: int, count: int = _CHECKED_ROWS) -> Array:
    return np.unique(np.linspace(0, size - 1, count).astype(int))


def _product(equation: str, a: Tensor, b: Tensor) -> Tensor:
    return ops.cast(ops.einsum(equation, a, b), "f16")


class _Rows(Workload):
    """Each row of the first input meets each matrix among the others once."""

    def __init__(self, *shapes: Sequence[int]):
        super().__init__()
        rows, self.graph = shapes[0][0], Graph()
        self.flops = 2 * rows * sum(math.prod(x) for x in shapes[1:] if len(x) == 2)
        self.rows, self.operands = _spread(rows), [self.graph.input(x, "f16") for x in shapes]

    def make_inputs(self) -> list[Array]:
        x, *weights = super().make_inputs()
        return [x, *(w * len(w) ** -0.5 if w.ndim == 2 else w for w in weights)]

    def expected(self) -> Array:
        return self.graph.evaluate([self.inputs[0][self.rows], *self.inputs[1:]])[0]

    def sample(self, result: Array) -> Array:
        return result[self.rows]

    def has_peer(self, name: str) -> bool:
        return name == "cublas"


class Products(_Rows):
    def __init__(self, m: int, *widths: int):
        super().__init__([m, widths[0]], *itertools.pairwise(widths))
        self.graph.returns(reduce(partial(_product, "mk,kn->mn"), self.operands))

    def peer(self, torch: Any, name: str, inputs: list[Any]) -> Peer:
        return Peer(lambda: reduce(torch.mm, inputs))


class Gemm(Products):
    def __init__(self, m: int, n: int, k: int):
        super().__init__(m, k, n)


class GemmBiasGelu(_Rows):
    def __init__(self, m: int, n: int, k: int):
        super().__init__([m, k], [k, n], [n])
        a, b, bias = self.operands
        sums = ops.add(ops.einsum("mk,kn->mn", a, b), ops.cast(bias, "f32"))
        self.graph.returns(ops.cast(ops.gelu(sums), "f16"))

    def has_peer(self, name: str) -> bool:
        return name in ("cublas", "cublas-fused")

    def peer(self, torch: Any, name: str, inputs: list[Any]) -> Peer:
        a, b, bias = inputs
        if name == "cublas-fused":
            # Its epilogue is the approximation with tanh.
            return Peer(lambda: torch._addmm_activation(bias, a, b, use_gelu=True))
        return Peer(lambda: torch.nn.functional.gelu(torch.addmm(bias, a, b)))


class GatedMlp(_Rows):
    def __init__(self, m: int, width: int, inner: int):
        super().__init__([m, width], [width, inner], [width, inner], [inner, width])
        x, *weights, down = self.operands
        gate, up = (ops.einsum("mk,kl->ml", x, w) for w in weights)
        hidden = ops.cast(ops.multiply(ops.silu(gate), up), "f16")
        self.graph.returns(_product("ml,ln->mn", hidden, down))

    def peer(self, torch: Any, name: str, inputs: list[Any]) -> Peer:
        x, gate, up, down = inputs
        silu = torch.nn.functional.silu
        return Peer(lambda: silu(x @ gate, inplace=True).mul_(x @ up) @ down)


class GemmChain(Workload):
    def __init__(self, batch: int, m: int, n: int, k: int, length: int):
        super().__init__()
        self.flops, self.graph = 2 * batch * m * length * (k + n), Graph()
        a, b, d = (self.graph.input([batch, *x], "f16") for x in ((m, k), (k, length), (length, n)))
        self.graph.returns(_product("bml,bln->bmn", _product("bmk,bkl->bml", a, b), d))

    def peer(self, torch: Any, name: str, inputs: list[Any]) -> Peer:
        a, b, d = inputs
        return Peer(lambda: torch.bmm(torch.bmm(a, b), d))


class Attention(Workload):
    def __init__(self, batch: int, m: int, n: int, k: int, length: int, causal: bool = False):
        super().__init__()
        self.causal, self.scale, self.graph = causal, k**-0.5, Graph()
        self.flops = batch * m * length * (k + n) * (1 if causal else 2)
        self.heads, self.rows = _spread(batch, 3), _spread(m)
        shapes = (m, k), (length, k), (length, n)
        q, keys, v = (self.graph.input([batch, *x], "f16") for x in shapes)

        def mask(scores: Tensor) -> Tensor:
            return ops.band_mask(scores, None, 0) if causal else scores

        self.graph.returns(ops.attention(q, keys, v, self.scale, mask))

    def expected(self) -> Array:
        q, k, v = (x[self.heads].astype(np.float64) for x in self.inputs)
        scores = q[:, self.rows] @ k.swapaxes(1, 2) * self.scale
        if self.causal:
            scores[:, np.arange(k.shape[1]) > self.rows[:, None]] = -np.inf
        return np.asarray(sequences.softmax(scores) @ v)

    def sample(self, result: Array) -> Array:
        return result[self.heads][:, self.rows]

    def has_peer(self, name: str) -> bool:
        return name in ("cudnn", "flash")

    def peer(self, torch: Any, name: str, inputs: list[Any]) -> Peer:
        from torch.nn.attention import SDPBackend, sdpa_kernel

        backend = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}[name]
        operands = [x[None] for x in inputs]

        def run() -> Any:
            with sdpa_kernel(backend):
                attend = torch.nn.functional.scaled_dot_product_attention
                return attend(*operands, is_causal=self.causal)

        return Peer(run, lambda result: result[0])


class ConvChain(Workload):
    """Channels come last in the images, and the weights are (height, width, in, out)."""

    def __init__(self, channels: int, height: int, width: int, *layers: int):
        super().__init__()
        self.flops, self.strides, self.graph = 0, layers[2:4], Graph()
        x = self.graph.input([1, height, width, channels], "f16")
        for filters, stride, size in zip(layers[:2], self.strides, layers[4:], strict=True):
            weights = self.graph.input([size, size, channels, filters], "f16")
            x = ops.cast(ops.relu(ops.conv(x, weights, "nhwc", stride, size // 2)), "f16")
            height, width = -(-height // stride), -(-width // stride)
            self.flops += 2 * height * width * filters * size * size * channels
            channels = filters
        self.graph.returns(x)

    def make_inputs(self) -> list[Array]:
        image, *weights = super().make_inputs()
        return [image, *(x * (x.size / x.shape[-1]) ** -0.5 for x in weights)]

    def peer(self, torch: Any, name: str, inputs: list[Any]) -> Peer:
        last = torch.channels_last
        weights = [x.permute(3, 2, 0, 1).contiguous(memory_format=last) for x in inputs[1:]]

        def run() -> Any:
            x = inputs[0].permute(0, 3, 1, 2)
            for w, stride in zip(weights, self.strides, strict=True):
                geometry = ([stride] * 2, [w.shape[-1] // 2] * 2, [1, 1], 1)
                if name == "cudnn-fused":
                    x = torch.cudnn_convolution_relu(x, w, None, *geometry)
                else:
                    x = torch.conv2d(x, w, None, *geometry).relu_()
            return x

        return Peer(run, lambda result: result.permute(0, 2, 3, 1))


class _Ragged(Workload):
    def __init__(self, graph: Graph, lengths: Sequence[int]):
        super().__init__()
        self.graph, self.lengths, self.tokens = graph, list(lengths), sum(lengths)
        self.offsets = sequences.offsets_of(lengths)
        segments = sequences.segments(self.offsets)
        self.checked = [segments[i] for i in _spread(len(lengths), 3)]
        self.flops = 4 * HIDDEN * sum(x * x for x in lengths)

    def source(self) -> str:
        return ragged.map_text(self.graph)

    def expected(self) -> Array:
        evaluate = partial(ragged.evaluate_sequence, self.graph, self.inputs)
        return np.concatenate([evaluate(rows) for rows in self.checked])

    def sample(self, result: Array) -> Array:
        return np.concatenate([result[rows] for rows in self.checked])

    def flash_varlen(self, torch: Any, operands: Sequence[Any], offsets: Any) -> Any:
        longest = max(self.lengths)
        forward = torch.ops.aten._flash_attention_forward
        return forward(*operands, offsets, offsets, longest, longest, 0.0, False, False)[0]


class RaggedAttention(_Ragged):
    def __init__(self, *lengths: int):
        super().__init__(ragged.attention("f16"), lengths)

    def make_inputs(self) -> list[Array]:
        return [*(self.random(x.shape, rows=self.tokens) for x in self.graph.inputs), self.offsets]

    def peer(self, torch: Any, name: str, inputs: list[Any]) -> Peer:
        return Peer(lambda: self.flash_varlen(torch, inputs[:3], inputs[3]))


class Encoder(_Ragged):
    """Padding a batch, or nesting it, is not timed."""

    def __init__(self, *lengths: int):
        super().__init__(ragged.encoder_layer("f16"), lengths)
        self.flops += 2 * self.tokens * HIDDEN * (4 * HIDDEN + 2 * FEED_FORWARD)

    def make_inputs(self) -> list[Array]:
        weights = [x.astype(np.float16) for x in sequences.encoder_weights(self._random)]
        return [self.random([self.tokens, HIDDEN]), *weights, self.offsets]

    @staticmethod
    def _layer(torch: Any, weights: list[Any]) -> Any:
        layer = torch.nn.TransformerEncoderLayer(HIDDEN, HEADS, FEED_FORWARD, batch_first=True)
        layer = layer.to(weights[0]).eval().requires_grad_(False)
        w = [x.t() for x in weights]
        layer.self_attn.in_proj_weight.copy_(torch.cat(w[0:6:2]))
        layer.self_attn.in_proj_bias.copy_(torch.cat(w[1:6:2]))
        parts = layer.self_attn.out_proj, layer.norm1, layer.linear1, layer.linear2, layer.norm2
        for part, weight, bias in zip(parts, w[6::2], w[7::2], strict=True):
            part.weight.copy_(weight)
            part.bias.copy_(bias)
        return layer

    def peer(self, torch: Any, name: str, inputs: list[Any]) -> Peer:
        x, *weights, offsets = inputs
        layer, functional = self._layer(torch, weights), torch.nn.functional
        if name == "pytorch-nested":
            nested = torch.nested.nested_tensor(list(x.split(self.lengths)))
            # It keeps its lengths on the host, and copies them in each call.
            return Peer(lambda: layer(nested), lambda y: torch.cat(y.unbind()), capturable=False)

        def forward(rows: Any, attend: Callable[[Any], Any]) -> Any:
            projection = layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias
            qkv = functional.linear(rows, *projection).unflatten(1, (3, HEADS, HEAD_SIZE))
            attended = attend(qkv).reshape(rows.shape)
            h = layer.norm1(layer.self_attn.out_proj(attended).add_(rows))
            inner = torch._addmm_activation(layer.linear1.bias, h, layer.linear1.weight.t())
            return layer.norm2(layer.linear2(inner).add_(h))

        if name == "pytorch-packed":
            return Peer(
                lambda: forward(x, lambda qkv: self.flash_varlen(torch, qkv.unbind(1), offsets))
            )

        padded = torch.nn.utils.rnn.pad_sequence(x.split(self.lengths), batch_first=True)
        pairs = itertools.product(self.lengths, range(padded.shape[1]))
        live = torch.tensor([place < length for length, place in pairs], device=x.device)
        mask = live.view(len(padded), 1, 1, -1)

        def attend_padded(qkv: Any) -> Any:
            q, k, v = qkv.unflatten(0, padded.shape[:2]).permute(2, 0, 3, 1, 4)
            return functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2)

        return Peer(lambda: forward(padded.flatten(0, 1), attend_padded), lambda y: y[live])
