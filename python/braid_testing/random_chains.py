"""Seeded random chains for the property tests.

    python -m braid_testing.random_chains FAMILY SEED [COUNT [schedules]]

checks COUNT chains from SEED on, and stops at the first that fails. With `schedules`, each
runs a random legal schedule in place of the planned one.
"""

import itertools
import math
import random
import sys
from collections.abc import Callable, Sequence

import numpy as np

from braid_testing import ops
from braid_testing.graph import Graph, Tensor
from braid_testing.harness import TARGETS, check, random_inputs
from braid_testing.kernel import DEFAULT_TARGET, Kernel, is_gpu

# Sizes around the widths of vectors and register tiles, and a few beyond a cache block.
_SIZES = [1, 2, 3, 5, 7, 8, 13, 16, 17, 31, 32, 33, 47, 64, 65, 80, 97, 130, 197, 300, 523]

# Any prefix of these leaves IR that braid-compile takes from there.
STEPS = ["--braid-form-chains", "--braid-plan", "--braid-tile", "--braid-select-ukernels"]
_PREFIXES = [
    *(STEPS[:count] for count in range(1, len(STEPS) + 1)),
    [*STEPS, "--braid-expand-ukernels=provider=linalg"],
    [*STEPS[:3], "--braid-to-linalg"],
    [*STEPS, "--braid-to-vector"],
    [STEPS[0], "--braid-plan=fuse=false"],
]


class Sample:
    """A graph in the making, whose loops have one-letter names."""

    def __init__(self, seed: int):
        self.random = random.Random(seed)
        self.graph = Graph()
        self.element = self.random.choice(["f32"] * 5 + ["f16", "bf16", "f64"])
        # A GPU has its own kernels for 16-bit types, and again for rows of whole 16 bytes.
        self._unit = 1
        if is_gpu(DEFAULT_TARGET) and self.chance(0.7):
            self.element = self.random.choice(["f16", "f16", "bf16"])
            self._unit = self.random.choice([1, 8, 8])
        self.shapes: list[list[int]] = []
        self.sizes: dict[str, int] = {}
        self.dynamic: set[str] = set()
        self._dynamic_share = self.random.choice([0, 0, 0.4, 1])

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def loops(self, names: str, sizes: Sequence[int] = _SIZES, static: bool = False) -> str:
        for name in names:
            size = self.random.choice(sizes)
            self.sizes[name] = size + -size % self._unit if max(sizes) > 40 else size
            if not static and self.chance(self._dynamic_share):
                self.dynamic.add(name)
        return names

    def input(self, loops: str, element: str = "") -> Tensor:
        self.shapes.append([self.sizes[loop] for loop in loops])
        shape = [None if loop in self.dynamic else self.sizes[loop] for loop in loops]
        return self.graph.input(shape, element or self.element)

    def weights(self, loops: str) -> Tensor:
        """An argument, or now and then a constant."""
        if self.dynamic & set(loops) or self.chance(0.7):
            return self.input(loops)
        shape = [self.sizes[loop] for loop in loops]
        values = np.random.default_rng(self.random.getrandbits(32)).standard_normal(shape)
        return self.graph.constant(values, self.element)

    def layout(self, loops: str) -> str:
        """`loops` in their usual order, or now and then in another."""
        return "".join(self.random.sample(loops, len(loops))) if self.chance(0.4) else loops

    def operand(self, loops: str) -> tuple[Tensor, str]:
        """An input in some layout, which a transpose may bring back to `loops`."""
        stored = self.layout(loops)
        x = self.input(stored)
        if stored != loops and self.chance(0.5):
            return ops.transpose(x, [stored.index(loop) for loop in loops]), loops
        return x, stored

    def product(self, x: Tensor, loops: str, weight_loops: str, out: str) -> Tensor:
        """Multiplies by new weights, and scales the sum back to about 1."""
        stored = self.layout(weight_loops)
        y = ops.einsum(f"{loops},{stored}->{out}", ops.cast(x, self.element), self.weights(stored))
        terms = math.prod(self.sizes[loop] for loop in loops if loop not in out)
        return ops.scale(y, 2.0 ** -(terms.bit_length() // 2))

    def epilogue(self, x: Tensor, bias_loops: str) -> Tensor:
        if self.chance(0.5):
            x = ops.add(x, self.input(bias_loops, x.element))
        return self.random.choice(ops.ACTIVATIONS)(x) if self.chance(0.7) else x


def attention(s: Sample) -> list[Tensor]:
    heads = s.loops("bh"[: s.random.randrange(3)], [1, 2, 3])
    # Query heads that share their keys and values.
    group = s.loops("g", [2, 3]) if s.chance(0.25) else ""
    s.loops("ml")
    s.loops("kn", [size for size in _SIZES if size <= 130])
    (q, q_loops), (k, k_loops) = s.operand(f"{heads}{group}mk"), s.operand(f"{heads}lk")
    v, v_loops = s.operand(f"{heads}ln")
    score_loops = f"{heads}{group}ml"
    scores = ops.einsum(f"{q_loops},{k_loops}->{score_loops}", q, k)
    scores = ops.scale(scores, 2.0 ** -(s.sizes["k"].bit_length() // 2))
    if s.chance(0.15):
        scores = ops.scale(ops.tanh(scores), 4)
    if s.chance(0.3):
        scores = ops.add(scores, s.input(s.random.choice(["l", "ml"]), scores.element))
    if s.chance(0.6):
        behind, ahead = s.random.choice([None, None, 0, 9, 70]), s.random.choice([0, 0, -1, 40])
        scores = ops.band_mask(scores, behind, ahead, s.random.choice([-math.inf] * 3 + [-1e4]))
    weights = ops.cast(s.random.choice(ops.SOFTMAXES)(scores), s.element)
    out = s.layout(f"{heads}{group}mn")
    return [ops.cast(ops.einsum(f"{score_loops},{v_loops}->{out}", weights, v), s.element)]


def mlp(s: Sample) -> list[Tensor]:
    """One to four products, some gated, with biases, activations and extra results."""
    batch = s.loops("b"[: s.random.randrange(2)], [1, 2, 5])
    columns = s.loops("klnop")[: s.random.randint(2, 5)]
    s.loops("m")
    x, loops = s.operand(f"{batch}m{columns[0]}")
    extra = []
    for inner, outer in itertools.pairwise(columns):
        weight_loops, out = f"{batch * s.chance(0.5)}{inner}{outer}", f"{batch}m{outer}"
        y = s.epilogue(s.product(x, loops, weight_loops, out), outer)
        if s.chance(0.25):
            y = ops.multiply(y, s.product(x, loops, weight_loops, out))
        if s.chance(0.15):
            y = ops.add(y, s.input(out, y.element))
        if s.chance(0.1) and outer != columns[-1]:
            extra.append(y)
        x, loops = y, out
    return [ops.cast(x, s.element), *extra]


def convolutions(s: Sample) -> list[Tensor]:
    """One to three convolutions, some depthwise, strided, dilated or padded."""
    layout = s.random.choice(["nhwc", "nchw"])
    s.loops("n", [1, 1, 2])
    s.loops("hw", [7, 9, 14, 17, 28, 35], static=s.chance(0.7))
    channels = s.loops("cdef", [1, 3, 8, 16, 19, 32, 50, 64])
    s.loops("1", [1], static=True)
    x, inner = s.input(layout), "c"
    smallest = min(s.sizes["h"], s.sizes["w"])
    for outer, window in zip(channels[1:], "rst"[: s.random.randint(1, 3)], strict=False):
        s.loops(window, [1, 1, 2, 3, 3, 5], static=True)
        size, stride = s.sizes[window], s.random.choice([1, 1, 1, 2, 3])
        dilation = s.random.choice([1, 1, 1, 2])
        span = (size - 1) * dilation + 1
        padding = span // 2 if span > smallest or s.chance(0.7) else 0
        smallest = (smallest + 2 * padding - span) // stride + 1
        filters = "" if s.chance(0.2) else outer
        order = (
            f"{window * 2}{inner}{filters}" if layout == "nhwc" else filters + inner + window * 2
        )
        y = ops.conv(ops.cast(x, s.element), s.weights(order), layout, stride, padding, dilation)
        terms = size * size * (s.sizes[inner] if filters else 1)
        inner = filters or inner
        y = ops.scale(y, 2.0 ** -(terms.bit_length() // 2))
        x = s.epilogue(y, inner if layout == "nhwc" else f"{inner}11")
    return [ops.cast(x, s.element)]


FAMILIES: dict[str, Callable[[Sample], list[Tensor]]] = {
    family.__name__: family for family in (attention, mlp, convolutions)
}


def make_sample(family: str, seed: int) -> Sample:
    sample = Sample(seed)
    sample.graph.returns(*FAMILIES[family](sample))
    return sample


def check_seed(family: str, seed: int, random_schedule: bool = False) -> None:
    """Checks one chain. Every other one leaves the pipeline after some step and re-enters it."""
    sample = make_sample(family, seed)
    reenters = seed % 2 and not is_gpu(DEFAULT_TARGET)
    passes = _PREFIXES[seed // 2 % len(_PREFIXES)] if reenters else []
    if random_schedule:
        passes = [STEPS[0], f"--braid-plan=random-seed={seed + 1}"]
    target = sample.random.choice(TARGETS)
    print(f"{family} {seed}: {sample.element} for {target} {' '.join(passes)}", flush=True)
    kernel = Kernel(sample.graph.text(), target, passes)
    check(sample.graph, random_inputs(sample.graph, sample.shapes, seed), kernel)


if __name__ == "__main__":
    first, count = int(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 1
    for number in range(first, first + count):
        check_seed(sys.argv[1], number, random_schedule=sys.argv[4:] == ["schedules"])
