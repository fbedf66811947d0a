"""The workloads that are one chain."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from braid_bench.workload import Contender, Workload, import_torch
from braid_testing import ops
from braid_testing.elements import Array
from braid_testing.graph import Graph

# The float64 reference stores its scores, so beyond this many it takes a sample of the queries.
_MAX_CHECKED_SCORES = 2**24


class Attention(Workload):
    def __init__(self, target: str, shape: Sequence[int]):
        super().__init__(target)
        batch, m, n, k, length = shape
        self.flops = 2 * batch * m * length * (k + n)
        self.scale = 1 / math.sqrt(k)
        self.inputs = [self.random(batch, *x) for x in ((m, k), (length, k), (length, n))]
        self.sample = slice(None, None, -(-batch * m * length // _MAX_CHECKED_SCORES))

    def graph(self, causal: bool, dynamic: bool = False) -> Graph:
        graph = Graph()
        q, k, v = (graph.input([None] * 3 if dynamic else x.shape) for x in self.inputs)
        if causal:
            result = ops.attention(q, k, v, self.scale, lambda x: ops.band_mask(x, None, 0))
            return graph.returns(result)
        return graph.returns(ops.attention(q, k, v, self.scale))

    @cached_property
    def expected(self) -> Array:
        q, k, v = self.inputs
        return self.graph(causal=False).evaluate([q[:, self.sample], k, v])[0]

    @cached_property
    def expected_causal(self) -> Array:
        return self.graph(causal=True).evaluate(self.inputs)[0][:, self.sample]

    def contender(self, name: str, threads: int) -> Contender:
        causal = name.endswith("-causal")
        expected = self.expected_causal if causal else self.expected
        if name.startswith("braid"):
            text = self.graph(causal, dynamic=name == "braid-dynamic").text()
            return self.braid(
                name, text, self.inputs, threads, expected, lambda x: x[:, self.sample]
            )

        torch = import_torch(threads)
        attend = torch.nn.functional.scaled_dot_product_attention
        # PyTorch takes its fused kernel only for operands with four dimensions.
        q, k, v = (torch.from_numpy(x)[None] for x in self.inputs)
        return Contender(
            lambda: attend(q, k, v, is_causal=causal),
            expected,
            lambda x: x.numpy()[0, :, self.sample],
        )


class GemmChain(Workload):
    def __init__(self, target: str, shape: Sequence[int]):
        super().__init__(target)
        batch, m, n, k, length = shape
        self.flops = 2 * batch * m * length * (k + n)
        self.inputs = [self.random(batch, *x) for x in ((m, k), (k, length), (length, n))]
        self.graph = Graph()
        a, b, d = (self.graph.input(x.shape) for x in self.inputs)
        self.graph.returns(ops.einsum("bml,bln->bmn", ops.einsum("bmk,bkl->bml", a, b), d))
        (self.expected,) = self.graph.evaluate(self.inputs)

    def contender(self, name: str, threads: int) -> Contender:
        if name.startswith("braid"):
            return self.braid(name, self.graph.text(), self.inputs, threads, self.expected)
        torch = import_torch(threads)
        a, b, d = map(torch.from_numpy, self.inputs)
        c = torch.bmm(a, b)
        e = torch.bmm(c, d)
        return Contender(
            lambda: torch.bmm(torch.bmm(a, b, out=c), d, out=e), self.expected, torch.Tensor.numpy
        )


class ConvChain(Workload):
    """Channels come last in the images, and the weights are (height, width, in, out)."""

    def __init__(self, target: str, shape: Sequence[int]):
        super().__init__(target)
        channels, height, width = shape[:3]
        self.image = self.random(1, height, width, channels)
        self.strides = shape[5:7]
        self.weights: list[Array] = []
        self.flops = 0
        for filters, stride, size in zip(shape[3:5], self.strides, shape[7:9], strict=True):
            terms = size * size * channels
            self.weights.append(self.random(size, size, channels, filters, scale=terms**-0.5))
            height, width, channels = -(-height // stride), -(-width // stride), filters
            self.flops += 2 * height * width * filters * terms
        (self.expected,) = self.graph(constant=True).evaluate([self.image])

    def graph(self, constant: bool) -> Graph:
        graph = Graph()
        x = graph.input(self.image.shape)
        for values, stride in zip(self.weights, self.strides, strict=True):
            weights = graph.constant(values) if constant else graph.input(values.shape)
            x = ops.relu(ops.conv(x, weights, "nhwc", stride, padding=len(values) // 2))
        return graph.returns(x)

    def contender(self, name: str, threads: int) -> Contender:
        if name.startswith("braid"):
            constant = name == "braid-constant"
            inputs = [self.image] if constant else [self.image, *self.weights]
            return self.braid(name, self.graph(constant).text(), inputs, threads, self.expected)

        torch = import_torch(threads)
        image = torch.from_numpy(self.image).permute(0, 3, 1, 2)
        layers, packed, x = [], name == "onednn-packed", image
        for values, stride in zip(self.weights, self.strides, strict=True):
            weights = torch.from_numpy(values).permute(3, 2, 0, 1)
            weights = weights.contiguous(memory_format=torch.channels_last)
            layers.append(_torch_layer(torch, weights, stride, x.shape if packed else None))
            x = layers[-1](x)
        first, second = layers
        return Contender(
            lambda: second(first(image)), self.expected, lambda y: y.permute(0, 2, 3, 1).numpy()
        )


def _torch_layer(torch: Any, weights: Any, stride: int, pack_for: Sequence[int] | None) -> Any:
    """Convolution and ReLU; given an input shape, as one oneDNN call on packed weights."""
    padding = weights.shape[-1] // 2
    if pack_for is None:
        return lambda x: torch.conv2d(x, weights, None, stride, padding).relu_()
    geometry = ([padding] * 2, [stride] * 2, [1, 1], 1)
    packed = torch.ops.mkldnn._reorder_convolution_weight(weights, *geometry, list(pack_for))
    convolve = torch.ops.mkldnn._convolution_pointwise.default
    return lambda x: convolve(x, packed, None, *geometry, "relu", [], "")
