"""One product of row-major matrices. Every contender gets the same operands, none packed."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from braid_bench import libraries
from braid_bench.workload import Contender, Workload, compile_kernel, import_torch
from braid_testing import ops
from braid_testing.elements import Array, decode, encode
from braid_testing.graph import Graph
from braid_testing.kernel import Kernel, aligned_empty

# From cblas.h and mkl_types.h.
_ROW_MAJOR, _NO_TRANSPOSE, _JIT_SUCCESS = 101, 111, 0
# A timed run holds as many calls as come to this work, with each call's own cost on top.
_FLOPS_PER_RUN, _FLOPS_PER_CALL = 5e7, 1e3
# The float64 reference takes a sample of the rows beyond this much work or this many results.
_MAX_CHECKED_FLOPS, _MAX_CHECKED_RESULTS = 2**31, 2**20


def _pointer(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


@cache
def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def _compile(target: str, name: str, shape: Sequence[int], element: str, threads: int) -> Kernel:
    sizes = dict(zip("mnk", [None] * 3 if name == "braid-dynamic" else shape, strict=False))
    left, right = ("km" if any(shape[3:4]) else "mk"), ("nk" if any(shape[4:]) else "kn")
    graph = Graph()
    a, b = (graph.input([sizes[x] for x in loops], element) for loops in (left, right))
    text = graph.returns(ops.cast(ops.einsum(f"{left},{right}->mn", a, b), element)).text()
    return compile_kernel(text, target, options=(f"--threads={threads}",))


def compile_ahead(target: str, jobs: Iterable[tuple[str, Sequence[int], int]]) -> None:
    """Compiles on all cores for each contender, shape and thread count, before any is timed."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda x: _compile(target, x[0], x[1], Gemm.element, x[2]), jobs))


class Gemm(Workload):
    """A shape is M, N and K, and optionally whether each operand is stored transposed."""

    element = "f32"

    def __init__(self, target: str, shape: Sequence[int]):
        super().__init__(target)
        m, n, k, *transposed = self.shape = [*shape, 0, 0][:5]
        self.flops = 2 * m * n * k
        self.calls = max(int(_FLOPS_PER_RUN / (self.flops + _FLOPS_PER_CALL)), 1)
        self.a, self.b = (
            self.aligned(encode(self.random(*(x[::-1] if flip else x)), self.element))
            for x, flip in zip(((m, k), (k, n)), transposed, strict=True)
        )
        self.c = aligned_empty((m, n), self.a.dtype)
        self.c.view(np.uint8).fill(0xFF)
        rows = min(m, _MAX_CHECKED_FLOPS // (2 * n * k) + 2, _MAX_CHECKED_RESULTS // n + 2)
        self.sample = np.linspace(0, m - 1, rows).round().astype(int)
        a, b = (x.T if flip else x for x, flip in zip((self.a, self.b), transposed, strict=True))
        self.expected = decode(a[self.sample], self.element) @ decode(b, self.element)

    def view(self, _: object) -> Array:
        """Takes the result away, so that the next contender cannot pass with it."""
        result = decode(self.c[self.sample], self.element)
        self.c.view(np.uint8).fill(0xFF)
        return result

    def repeat(self, function: Any, *arguments: Any) -> Callable[[], object]:
        count, padded = ctypes.c_int64(self.calls), [*arguments, *[None] * (4 - len(arguments))]
        return lambda: libraries.repeater().repeat(count, function, *padded)

    def sgemm(self, function: Any) -> Callable[[], object]:
        count, operands = ctypes.c_int64(self.calls), [*map(_pointer, (self.a, self.b, self.c))]
        return lambda: libraries.repeater().repeat_sgemm(count, function, *self.shape, *operands)

    def peer(self, name: str, threads: int) -> Callable[[], object]:
        m, n, k = self.shape[:3]
        operands = [_pointer(x) for x in (self.a, self.b, self.c)]
        if name == "libxsmm":
            call = (ctypes.c_void_p * 4)()
            libraries.libxsmm().prepare(m, n, k, *operands, call)
            if not call[0]:
                raise RuntimeError("LIBXSMM generates no kernel for this CPU")
            return self.repeat(*(ctypes.c_void_p(x) for x in call))
        if name == "eigen":
            sizes = (ctypes.c_int * 4)(m, n, k, threads)
            return self.repeat(libraries.eigen().multiply, sizes, *operands)
        if name == "openblas":
            libraries.openblas().scipy_openblas_set_num_threads(threads)
            return self.sgemm(libraries.openblas().scipy_cblas_sgemm)

        mkl = libraries.mkl()
        mkl.MKL_Set_Num_Threads(threads)
        if name == "mkl":
            return self.sgemm(mkl.cblas_sgemm)
        jitter, one, zero = ctypes.c_void_p(), ctypes.c_float(1), ctypes.c_float(0)
        layout = _ROW_MAJOR, _NO_TRANSPOSE, _NO_TRANSPOSE
        create = mkl.mkl_cblas_jit_create_sgemm
        if create(ctypes.byref(jitter), *layout, m, n, k, one, k, n, zero, n) != _JIT_SUCCESS:
            _note("MKL's JIT declines a product on this CPU, and calls its sgemm for it")
        mkl.mkl_jit_get_sgemm_ptr.restype = ctypes.c_void_p
        return self.repeat(ctypes.c_void_p(mkl.mkl_jit_get_sgemm_ptr(jitter)), jitter, *operands)

    def contender(self, name: str, threads: int) -> Contender:
        libraries.repeater()
        if not name.startswith("braid"):
            return Contender(self.peer(name, threads), self.expected, self.view, calls=self.calls)
        kernel = _compile(self.target, name, self.shape, self.element, threads)
        call = kernel.bind([self.a, self.b], threads, [self.c])
        # The small peers check nothing either, once they have handed out a kernel.
        plain = kernel.find_unchecked() if threads == 1 and name == "braid" else None
        if plain:
            run = self.repeat(plain, *map(_pointer, (self.a, self.b, self.c)))
        else:
            run = self.repeat(call.function, *call.arguments)
        # The call owns the scratch memory, so the contender keeps it.
        return Contender(
            lambda: (call, run()), self.expected, self.view, kernel.compile_seconds, self.calls
        )


class Bf16Gemm(Gemm):
    """Operands and result are bf16, and the sums f32. PyTorch hands the product to oneDNN."""

    element, tolerance = "bf16", 1e-2

    def peer(self, name: str, threads: int) -> Callable[[], object]:
        torch = import_torch(threads)
        if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            raise RuntimeError("oneDNN has no bf16 kernels for this CPU")
        a, b, c = (torch.from_numpy(x).view(torch.bfloat16) for x in (self.a, self.b, self.c))
        return lambda: [torch.mm(a, b, out=c) for _ in range(self.calls)]
