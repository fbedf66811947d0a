"""The ragged workloads whose peer is MKL's own C interface."""

import ctypes
from collections.abc import Sequence

import numpy as np

from braid_bench.libraries import mkl
from braid_bench.workload import Contender, Workload
from braid_testing.elements import Array
from braid_testing.sequences import EXAMPLES, offsets_of, segments

# From cblas.h.
_ROW_MAJOR, _NO_TRANSPOSE, _LOWER, _NON_UNIT, _LEFT = 101, 111, 122, 131, 141
# The rows of each band of a triangle.
_BAND = 96


def _ints(values: Sequence[int] | Array) -> ctypes.Array[ctypes.c_int]:
    return (ctypes.c_int * len(values))(*values)


class VariedGemms(Workload):
    def __init__(self, target: str, shape: Sequence[int]):
        super().__init__(target)
        m, n, k = self.sizes = 128 * self._random.integers(4, 12, (3, shape[0]), np.int32)
        self.flops = 2 * float((m * n).astype(np.float64) @ k)
        self.offsets = [offsets_of(x.tolist()) for x in (m * k, k * n, m * n)]
        self.a, self.b = (self.random(x[-1]) for x in self.offsets[:2])
        products = (
            self.a[a].reshape(-1, depth).astype(np.float64) @ self.b[b].reshape(depth, -1)
            for a, b, depth in zip(*map(segments, self.offsets[:2]), k, strict=True)
        )
        self.expected = np.concatenate([x.ravel() for x in products])

    def contender(self, name: str, threads: int) -> Contender:
        if name.startswith("braid"):
            source, inputs = EXAMPLES / "varied_gemms.mlir", [self.a, self.b, *self.sizes]
            return self.braid(name, source, inputs, threads, self.expected, entry=source.stem)
        result, count = self.random(self.expected.size), self.sizes.shape[1]
        a, b, c = (
            (ctypes.c_void_p * count)(*(x[start:].ctypes.data for start in offsets[:-1]))
            for x, offsets in zip((self.a, self.b, result), self.offsets, strict=True)
        )
        m, n, k = map(_ints, self.sizes)
        plain, groups = _ints([_NO_TRANSPOSE] * count), _ints([1] * count)
        ones, zeros = ((ctypes.c_float * count)(*[x] * count) for x in (1, 0))
        mkl().MKL_Set_Num_Threads(threads)

        def run() -> Array:
            mkl().cblas_sgemm_batch(
                _ROW_MAJOR, plain, plain, m, n, k, ones, a, k, b, n, zeros, c, n, count, groups
            )
            return result

        return Contender(run, self.expected)


class Triangular(Workload):
    """strmm works in place, and is not charged for a copy of its operand."""

    def __init__(self, target: str, shape: Sequence[int]):
        super().__init__(target)
        order, columns = shape
        self.flops = order * (order + 1) * columns
        # Near the identity, so that repeated products in place stay normal numbers.
        self.triangle = self.random(order, order, scale=0.01 / order**0.5)
        np.fill_diagonal(self.triangle, 1)
        self.b = self.random(order, columns)
        self.expected = np.tril(self.triangle).astype(np.float64) @ self.b

    def contender(self, name: str, threads: int) -> Contender:
        order, columns = self.b.shape
        if name.startswith("braid"):
            inputs = [self.triangle, self.b, np.array([*range(0, order, _BAND), order], np.int32)]
            source = EXAMPLES / "triangular.mlir"
            return self.braid(name, source, inputs, threads, self.expected, entry="matmul")
        result = self.aligned(self.b)
        a, b = (ctypes.c_void_p(x.ctypes.data) for x in (self.triangle, result))
        kind = _ROW_MAJOR, _LEFT, _LOWER, _NO_TRANSPOSE, _NON_UNIT
        mkl().MKL_Set_Num_Threads(threads)

        def run() -> Array:
            mkl().cblas_strmm(*kind, order, columns, ctypes.c_float(1), a, order, b, columns)
            return result

        return Contender(run, self.expected)
