"""Seeded random programs made of what real ones hold only now and then.

    python -m braid_testing.random_programs SEED [COUNT [print]]

checks COUNT programs from SEED on, or prints them. They use one operand twice, and have sizes of
0 and 1, splats, narrow floats and dynamic offsets. All values are positive, so that no sum cancels
and one tolerance serves.
"""

import random
import sys
from collections.abc import Callable, Sequence

import numpy as np

from braid_testing import ops
from braid_testing.elements import Array, encode, literal
from braid_testing.graph import Graph, Tensor, tensor_type
from braid_testing.harness import TARGETS, TOLERANCES, check
from braid_testing.kernel import Kernel
from braid_testing.narrow_floats import NARROW

_SIZES = [0, 1, 1, 1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 64]


class Program:
    def __init__(self, seed: int):
        self.random, self._values = random.Random(seed), np.random.default_rng(seed)
        self.graph = Graph()
        self.element = self.random.choice(["f32"] * 3 + ["f16", "bf16", "f64"])
        self.tolerance = TOLERANCES[self.element]
        self.inputs: list[Array] = []
        # Few sizes, so that operands often fit each other.
        self._sizes = self.random.choices(_SIZES, k=3)
        self._dynamic_share = self.random.choice([0, 0, 0.4, 1])
        self._pool: list[Tensor] = []

        x = self.operand([self.size() for _ in range(self.random.choice([1, 2, 2, 2, 3]))])
        steps = [self.product] * 4 + [self.combine] * 3 + [self.reduce, self.softmax]
        steps += [self.activate, self.transpose, self.narrow, self.cut, self.grow]
        for _ in range(self.random.randint(1, 6)):
            self._pool.append(x)
            x = self.random.choice(steps)(x if self.chance(0.8) else self.random.choice(self._pool))
        self.graph.returns(x, *self.random.choices(self._pool, k=self.random.choice([0, 0, 1, 2])))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def size(self) -> int:
        return self.random.choice(self._sizes)

    def shape(self, x: Tensor) -> list[int]:
        return list(self.graph.evaluate(self.inputs, [x])[0].shape)

    def input(self, values: Array, element: str) -> Tensor:
        self.inputs.append(encode(values, element))
        sizes = [None if self.chance(self._dynamic_share) else size for size in values.shape]
        return self.graph.input(sizes, element)

    def splat(self, shape: Sequence[int]) -> Tensor:
        graph, element, value = self.graph, self.element, self.random.choice([0, 0.5, 1, 1])
        type_ = tensor_type(tuple(shape), element)
        spellings: list[Callable[[], str]] = [
            lambda: graph.init(shape, element, value).name,
            lambda: graph.emit(f"arith.constant dense<{literal(value, element)}> : {type_}"),
            lambda: graph.emit(f"tensor.splat {graph.scalar(value, element)} : {type_}"),
        ]
        name = self.random.choice(spellings)()
        return graph.define(name, shape, element, [], lambda: np.full(shape, float(value)))

    def operand(self, shape: Sequence[int]) -> Tensor:
        """A tensor of `shape`: one that is in use already, or a new one of some kind."""
        used = [x for x in self._pool if self.shape(x) == list(shape)]
        if used and self.chance(0.5):
            return self.random.choice(used)
        if self.chance(0.2):
            return self.splat(shape)
        values = self._values.uniform(0.1, 1.5, shape)
        if values.size and self.chance(0.15):
            return self.graph.constant(values, self.element)
        x = self.input(values, self.element)
        if self.chance(0.1):
            x = ops.round_to(x, self.random.choice(NARROW))
        return x

    def product(self, x: Tensor) -> Tensor:
        shape = self.shape(x)
        if not shape:
            return x
        loops = "bmk"[-len(shape) :]
        if self.chance(0.3):
            y, others = x, self.random.choice([loops, loops.replace("m", "n")])
        else:
            others = self.random.choice(["kn", "nk", "k", loops.replace("m", "n")])
            sizes = {"n": self.size(), **dict(zip(loops, shape, strict=True))}
            y = self.operand([sizes[loop] for loop in others])
        out = "".join(loop for loop in "bmn" if loop in loops + others)
        total = ops.einsum(f"{loops},{others}->{out}", x, y)
        return ops.cast(ops.scale(total, 2.0 ** -shape[-1].bit_length()), self.element)

    def combine(self, x: Tensor) -> Tensor:
        shape = self.shape(x)
        y = x if self.chance(0.3) else self.operand(shape[self.random.randint(0, len(shape)) :])
        return ops.scale(self.random.choice([ops.add, ops.multiply])(x, y), 0.5)

    def reduce(self, x: Tensor) -> Tensor:
        if not x.rank:
            return x
        axis = self.random.randrange(x.rank)
        if self.chance(0.5):
            return ops.reduce(x, [axis], self.random.choice(["maximumf", "maxnumf"]), 0)
        total = ops.reduce(x, [axis], "addf", self.random.choice([0, 1]))
        return ops.scale(total, 2.0 ** -self.shape(x)[axis].bit_length())

    def softmax(self, x: Tensor) -> Tensor:
        return self.random.choice(ops.SOFTMAXES)(ops.tanh(x)) if x.rank else x

    def activate(self, x: Tensor) -> Tensor:
        return self.random.choice(ops.ACTIVATIONS)(x)

    def transpose(self, x: Tensor) -> Tensor:
        return ops.transpose(x, self.random.sample(range(x.rank), x.rank)) if x.rank else x

    def narrow(self, x: Tensor) -> Tensor:
        if self.element in ("f16", "bf16"):
            return ops.cast(ops.cast(x, "f32"), self.element)
        narrow = self.random.choice(["f16", "bf16"])
        self.tolerance = max(self.tolerance, TOLERANCES[narrow])
        return ops.cast(ops.cast(x, narrow), self.element)

    def cut(self, x: Tensor) -> Tensor:
        """A slice at an offset that only the call knows."""
        if not x.rank:
            return x
        axis = self.random.randrange(x.rank)
        size, step = self.shape(x)[axis], self.random.choice([1, 1, 2])
        length = min(self.size(), -(-size // step))
        offset = self.random.randint(0, size - max((length - 1) * step + 1, 0))
        return ops.slice_at(x, axis, self.input(np.array(offset), "i64"), length, step)

    def grow(self, x: Tensor) -> Tensor:
        if not x.rank:
            return x
        if self.chance(0.5):
            return ops.concatenate([x, x], self.random.randrange(x.rank))
        amounts = [(self.random.randrange(2), self.random.randrange(3)) for _ in range(x.rank)]
        return ops.pad(x, amounts, self.random.choice([0, 1]))


def check_seed(seed: int) -> None:
    program = Program(seed)
    target = program.random.choice(TARGETS)
    print(f"program {seed}: {program.element} for {target}", flush=True)
    kernel = Kernel(program.graph.text(), target)
    # Each of several steps in a row may round once more.
    check(program.graph, program.inputs, kernel, 3 * program.tolerance)


if __name__ == "__main__":
    first, count = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1
    for number in range(first, first + count):
        if sys.argv[3:] == ["print"]:
            print(Program(number).graph.text().replace("@main", f"@program{number}"))
        else:
            check_seed(number)
