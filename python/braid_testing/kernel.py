"""Compiles IR with the tools on the PATH and calls the result through its C interface."""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from braid_testing.elements import STORAGE, Array

# In the order of BraidType, which counts from 1.
_DTYPES = [
    np.dtype(STORAGE[element])
    for element in ("f32", "f64", "f16", "bf16", "i1", "i8", "i16", "i32", "i64")
]
_MAX_RANK = 16
_CACHE_LINE = 64


class BraidError(RuntimeError):
    """A tool or a compiled function failed; the text is its message."""


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


class _Context(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int32),
        ("scratch", ctypes.c_void_p),
        ("scratch_bytes", ctypes.c_size_t),
        ("stream", ctypes.c_void_p),
        ("run_on_pool", ctypes.c_void_p),
        ("pool", ctypes.c_void_p),
        ("reserved", ctypes.c_void_p * 4),
        ("message", ctypes.c_char * 512),
    )


def _describe(arrays: Sequence[Array]) -> ctypes.Array[_Tensor]:
    tensors = (_Tensor * len(arrays))()
    for tensor, array in zip(tensors, arrays, strict=True):
        vector = ctypes.c_int64 * array.ndim
        tensor.data = array.ctypes.data
        tensor.type = _DTYPES.index(array.dtype) + 1
        tensor.rank = array.ndim
        tensor.sizes = vector(*array.shape)
        tensor.strides = vector(*(stride // array.itemsize for stride in array.strides))
    return tensors


def aligned_empty(shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
    """Like np.empty, but on a cache line, as PyTorch's tensors are."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def run_tool(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise BraidError(f"{command[0]} ended with status {result.returncode}:\n{result.stderr}")
    return result.stdout


class Kernel:
    """The functions of `source`, which is IR text or a file.

    `passes` are options of braid-opt that run first; braid-compile does the rest.
    """

    def __init__(self, source: str | Path, target: str = "host", passes: Sequence[str] = ()):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if isinstance(source, str):
                (folder / "source.mlir").write_text(source)
                source = folder / "source.mlir"
            start = time.perf_counter()
            if passes:
                attach = f"--braid-attach-target=target={target}"
                run_tool("braid-opt", source, attach, *passes, "-o", folder / "partial.mlir")
                source = folder / "partial.mlir"
            run_tool("braid-compile", source, "--target", target, "-o", folder / "kernel.so")
            self.compile_seconds = time.perf_counter() - start
            self._library = ctypes.CDLL(str(folder / "kernel.so"))

    def bind(
        self,
        inputs: Sequence[Array],
        threads: int = 0,
        outputs: Sequence[Array] | int = 1,
        entry: str = "main",
    ) -> "Call":
        """Prepares a call. `outputs` are the arrays to write, or how many to allocate."""
        return Call(self._library, entry, inputs, outputs, threads)


class Call:
    """A kernel with its operands and scratch memory, so that calling it allocates nothing."""

    def __init__(
        self,
        library: ctypes.CDLL,
        entry: str,
        inputs: Sequence[Array],
        outputs: Sequence[Array] | int,
        threads: int,
    ):
        self.inputs = list(inputs)
        self._function = library[f"braid_{entry}"]
        self._context = _Context(threads=threads)
        context, described = ctypes.byref(self._context), _describe(inputs)

        results = (_Tensor * (outputs if isinstance(outputs, int) else len(outputs)))()
        for result in results:
            result.rank, result.sizes = _MAX_RANK, (ctypes.c_int64 * _MAX_RANK)()
        needed = ctypes.c_size_t()
        self._check(
            library[f"braid_{entry}_sizes"](described, results, ctypes.byref(needed), context)
        )

        if isinstance(outputs, int):
            outputs = [aligned_empty(x.sizes[: x.rank], _DTYPES[x.type - 1]) for x in results]
        self.outputs = list(outputs)
        self.scratch = aligned_empty([needed.value], np.dtype(np.uint8))
        self._context.scratch = self.scratch.ctypes.data
        self._context.scratch_bytes = needed.value
        self._arguments = (described, _describe(self.outputs), context)

    def _check(self, status: int) -> None:
        if status:
            raise BraidError(self._context.message.decode())

    def __call__(self) -> list[Array]:
        self._check(self._function(*self._arguments))
        return self.outputs
