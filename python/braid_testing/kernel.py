"""Compiles IR with the tools on the PATH and calls the result through its C interface."""

import contextlib
import ctypes
import hashlib
import mmap
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from braid_testing import arm, cuda
from braid_testing.elements import STORAGE, Array

# Set to the name of a GPU or an Arm CPU, it moves the tests there.
DEFAULT_TARGET = os.environ.get("BRAID_TEST_TARGET", "host")

# In the order of BraidType, which counts from 1.
_DTYPES = [
    np.dtype(STORAGE[element])
    for element in ("f32", "f64", "f16", "bf16", "i1", "i8", "i16", "i32", "i64")
]
_MAX_RANK = 16
_CACHE_LINE = 64
_GPU_STATUS_BYTES = 64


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
        ("gpu_status", ctypes.c_void_p),
        ("gpu_program", ctypes.c_void_p),
        ("profile", ctypes.c_void_p),
        ("reserved", ctypes.c_void_p * 1),
        ("message", ctypes.c_char * 512),
    )


def is_gpu(target: str) -> bool:
    return target.startswith("sm_")


def _describe(arrays: Sequence[Array], addresses: Sequence[int]) -> ctypes.Array[_Tensor]:
    tensors = (_Tensor * len(arrays))()
    for tensor, array, address in zip(tensors, arrays, addresses, strict=True):
        vector = ctypes.c_int64 * array.ndim
        tensor.data = address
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


def compile_library(
    source: Path, library: Path, target: str, passes: Sequence[str], options: Sequence[str]
) -> None:
    """BRAID_TEST_KERNELS names a folder that keeps libraries for a machine with no compiler."""
    folder = os.environ.get("BRAID_TEST_KERNELS")
    recipe = repr((target, *passes, None, *options)).encode()
    key = hashlib.sha256(recipe + source.read_bytes()) if folder else None
    kept = Path(folder, f"{key.hexdigest()[:24]}.so") if folder and key else None
    if kept and kept.exists():
        shutil.copy(kept, library)
        return
    if passes:
        partial = library.with_name("partial.mlir")
        attach = f"--braid-attach-target=target={target}"
        run_tool("braid-opt", source, attach, *passes, "-o", partial)
        source = partial
    run_tool("braid-compile", source, "--target", target, *options, "-o", library)
    if kept:
        # Another process may be compiling the same.
        os.replace(shutil.copy(library, kept.with_suffix(f".{library.parent.name}")), kept)


def read_ptx(library: Path) -> str:
    """The device code in a compiled library, which comes before the runtime's own."""
    match = re.search(rb"\.version \d+\.\d+\s+\.target [^\0]*", library.read_bytes())
    return match[0].decode() if match else ""


def assemble(ptx: str, target: str, strict: bool = True) -> None:
    """Asserts that ptxas takes `ptx`; if `strict`, with no spill and no warning about wgmma."""
    command = ["ptxas", "-v", f"-arch={target}", "-o", os.devnull, "-"]
    result = subprocess.run(command, input=ptx, capture_output=True, text=True, check=False)
    trouble = strict and re.search(r"[1-9]\d* bytes spill|\(C75\d\d\)", result.stderr)
    assert not result.returncode and not trouble, result.stderr


class Kernel:
    """The functions of `source`, which is IR text or a file.

    `passes` are options of braid-opt that run first; braid-compile does the rest, with `options`.
    """

    def __init__(
        self,
        source: str | Path,
        target: str = DEFAULT_TARGET,
        passes: Sequence[str] = (),
        options: Sequence[str] = (),
    ):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if isinstance(source, str):
                (folder / "source.mlir").write_text(source)
                source = folder / "source.mlir"
            start = time.perf_counter()
            compile_library(source, folder / "kernel.so", target, passes, options)
            self.compile_seconds = time.perf_counter() - start
            self._target, library = target, folder / "kernel.so"
            self._library: ctypes.CDLL | bytes = (
                library.read_bytes() if arm.is_emulated(target) else ctypes.CDLL(str(library))
            )
            self.on_gpu = is_gpu(target)
            self.ptx = read_ptx(folder / "kernel.so") if self.on_gpu else ""
        if self.ptx and os.environ.get("BRAID_TEST_PTXAS"):
            assemble(self.ptx, target)

    def find_unchecked(self, entry: str = "main") -> ctypes.c_void_p | None:
        """The address of the function's form on plain pointers, if it has one."""
        find = getattr(self._library, f"braid_{entry}_unchecked", None)
        if not find:
            return None
        find.restype = ctypes.c_void_p
        return ctypes.c_void_p(address) if (address := find()) else None

    def bind(
        self,
        inputs: Sequence[Array],
        threads: int = 0,
        outputs: Sequence[Array] | int = 1,
        entry: str = "main",
    ) -> "Call":
        """Prepares a call. `outputs` are the arrays to write, or how many to allocate."""
        if isinstance(self._library, bytes):
            return ArmCall(self._library, self._target, entry, inputs, outputs, threads)
        return (GpuCall if self.on_gpu else Call)(self._library, entry, inputs, outputs, threads)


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
        self.function = library[f"braid_{entry}"]
        self._context = _Context(threads=threads)
        context = ctypes.byref(self._context)
        # A scalar stays on the host.
        described = _describe(inputs, [self._place(x) if x.ndim else x.ctypes.data for x in inputs])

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
        self._context.scratch = self._place(self.scratch)
        self._context.scratch_bytes = needed.value
        written = _describe(self.outputs, [self._place(x) for x in self.outputs])
        self.arguments = (described, written, context)

    def _place(self, array: Array) -> int:
        """The address at which the kernel finds `array`."""
        return array.ctypes.data

    def _check(self, status: int) -> None:
        if status:
            raise BraidError(self._context.message.decode())

    def __call__(self) -> list[Array]:
        self._check(self.function(*self.arguments))
        return self.outputs


class GpuCall(Call):
    """Gives each array a copy on the GPU, in an allocation with no byte to spare."""

    def __init__(
        self,
        library: ctypes.CDLL,
        entry: str,
        inputs: Sequence[Array],
        outputs: Sequence[Array] | int,
        threads: int = 0,
    ):
        self._library = library
        self._copies: dict[int, cuda.DeviceArray] = {}
        super().__init__(library, entry, inputs, outputs, threads)

    def _place(self, array: Array) -> int:
        if id(array) not in self._copies:
            self._copies[id(array)] = cuda.DeviceArray(array, array.ctypes.data % array.itemsize)
        return self._copies[id(array)].address

    def use_own_scratch(self) -> None:
        self._context.scratch = None

    def use_status_record(self) -> None:
        self._context.gpu_status = self._place(np.full(_GPU_STATUS_BYTES, 0xFF, np.uint8))

    def read_status(self) -> None:
        self._check(self._library.braidReadGpuStatus(ctypes.byref(self._context)))

    def upload(self) -> None:
        for copy in self._copies.values():
            copy.upload()
        cuda.call("cuCtxSynchronize")

    def queue(self, stream: int = 0) -> None:
        """Calls the function, and moves nothing."""
        self._context.stream = stream
        super().__call__()

    def download(self) -> list[Array]:
        cuda.call("cuCtxSynchronize")
        return [self._copies[id(x)].download() for x in self.outputs]

    def __call__(self) -> list[Array]:
        self.upload()
        try:
            self.queue()
        except BraidError:
            # So that a test can see that nothing was written.
            with contextlib.suppress(cuda.DriverError):
                self.download()
            raise
        self.download()
        for number, x in enumerate(self.inputs):
            assert not x.ndim or self._copies[id(x)].is_unchanged(), f"input {number} was written"
        return self.outputs


class ArmCall(Call):
    """The same in an emulator, which copies the operands and guards its copies itself."""

    def __init__(
        self,
        library: bytes,
        target: str,
        entry: str,
        inputs: Sequence[Array],
        outputs: Sequence[Array] | int,
        threads: int,
    ):
        self.inputs, self.scratch = list(inputs), np.empty(0, np.uint8)
        self.outputs = [] if isinstance(outputs, int) else list(outputs)
        self._count = outputs if isinstance(outputs, int) else len(outputs)
        self._code, self._target, self._entry, self._threads = library, target, entry, threads

    def __call__(self) -> list[Array]:
        at_end = all((x.ctypes.data + x.nbytes) % mmap.PAGESIZE == 0 for x in self.inputs)
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(self._code)
            where = Path(file.name), self._target, f"braid_{self._entry}"
            results = arm.call(*where, self.inputs, self._count, self._threads, at_end, _DTYPES)
        if isinstance(results, str):
            raise BraidError(results)
        for output, result in zip(self.outputs, results, strict=False):
            assert output.shape == result.shape, (output.shape, result.shape)
            output[...] = result
        return self.outputs or results
