"""What a suite's shapes turn into: the same computation from several contenders."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from braid_testing.elements import Array
from braid_testing.kernel import Kernel, aligned_empty

_UNFUSED = ("--braid-form-chains", "--braid-plan=fuse=false")


@dataclass(frozen=True)
class Contender:
    """One implementation, ready to call."""

    run: Callable[[], Any]
    expected: Array
    # From what `run` returns to an array like `expected`.
    view: Callable[[Any], Array] = np.asarray
    compile_seconds: float | None = None
    # How often `run` repeats the computation.
    calls: int = 1


class Workload(ABC):
    # Useful floating-point operations in one call; None where they are not counted.
    flops: float | None = None
    tolerance = 1e-4

    def __init__(self, target: str):
        self.target = target
        self._random = np.random.default_rng(0)

    @abstractmethod
    def contender(self, name: str, threads: int) -> Contender: ...

    @staticmethod
    def aligned(values: Array) -> Array:
        array = aligned_empty(values.shape, values.dtype)
        array[...] = values
        return array

    def random(self, *shape: int, scale: float = 1) -> Array:
        return self.aligned(scale * self._random.standard_normal(shape, np.float32))

    def braid(
        self,
        name: str,
        source: str | Path,
        inputs: Sequence[Array],
        threads: int,
        expected: Array,
        view: Callable[[Array], Array] = np.asarray,
        entry: str = "main",
    ) -> Contender:
        kernel = compile_kernel(source, self.target, _UNFUSED if name == "braid-unfused" else ())
        call = kernel.bind(inputs, threads, entry=entry)
        call.outputs[0].fill(np.nan)
        return Contender(call, expected, lambda outputs: view(outputs[0]), kernel.compile_seconds)


@cache
def compile_kernel(
    source: str | Path, target: str, passes: tuple[str, ...] = (), options: tuple[str, ...] = ()
) -> Kernel:
    return Kernel(source, target, passes, options)


def import_torch(threads: int) -> Any:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    return torch
