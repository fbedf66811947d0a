"""The little of the CUDA driver that tests need. It is the emulator if LD_LIBRARY_PATH says so."""

import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from braid_testing.elements import Array


class DriverError(RuntimeError):
    """The text is the driver's name for the error."""


@functools.cache
def _driver() -> ctypes.CDLL:
    library, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    _check(library, library.cuInit(0))
    _check(library, library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    _check(library, library.cuCtxSetCurrent(context))
    return library


def _check(library: ctypes.CDLL, result: int) -> None:
    if result:
        name = ctypes.c_char_p()
        library.cuGetErrorName(result, ctypes.byref(name))
        raise DriverError((name.value or b"unknown error").decode())


def call(function: str, *arguments: Any) -> None:
    """Integers travel as 64 bits, which suits every integer parameter."""
    widened = [ctypes.c_uint64(x) if isinstance(x, int) else x for x in arguments]
    _check(_driver(), _driver()[function](*widened))


def query(function: str, *arguments: Any) -> int:
    """Calls a function whose first parameter receives its result."""
    result = ctypes.c_uint64()
    call(function, ctypes.byref(result), *arguments)
    return result.value


def is_emulated() -> bool:
    name = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), 0)
    return name.value == b"Emulated GPU"


class DeviceArray:
    """A copy of `host`, with its strides, in an allocation of just the bytes that it spans.

    `skew` bytes come before them, to misalign it.
    """

    def __init__(self, host: Array, skew: int = 0):
        self.host = host
        self._allocation = 0
        self._low, high = byte_bounds(host)
        self._bytes = high - self._low if host.size else 0
        if self._bytes:
            self._allocation = query("cuMemAlloc_v2", skew + self._bytes)
        self._start = self._allocation + skew
        self.address = self._start + host.ctypes.data - self._low if self._bytes else 0
        self.upload()

    def __del__(self) -> None:
        with contextlib.suppress(Exception):
            call("cuMemFree_v2", self._allocation)

    def upload(self) -> None:
        if self._bytes:
            call("cuMemcpyHtoD_v2", self._start, self._low, self._bytes)

    def download(self) -> Array:
        """Overwrites `host`, and returns it."""
        if self._bytes:
            call("cuMemcpyDtoH_v2", self._low, self._start, self._bytes)
        return self.host

    def is_unchanged(self) -> bool:
        now = ctypes.create_string_buffer(self._bytes)
        if self._bytes:
            call("cuMemcpyDtoH_v2", now, self._start, self._bytes)
        return now.raw == ctypes.string_at(self._low, self._bytes)


def create_stream() -> int:
    return query("cuStreamCreate", 1)


@contextlib.contextmanager
def capture(stream: int) -> Iterator[Callable[[], None]]:
    """Captures what is queued on `stream`. Afterwards, what it yielded runs the graph."""
    graph, executable = ctypes.c_void_p(), ctypes.c_void_p()

    def replay() -> None:
        call("cuGraphLaunch", executable, stream)
        call("cuStreamSynchronize", stream)

    call("cuStreamBeginCapture_v2", stream, 0)
    try:
        yield replay
    finally:
        call("cuStreamEndCapture", stream, ctypes.byref(graph))
    call("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, 0)


def launch(
    ptx: str,
    name: str,
    parameters: Sequence[DeviceArray | Array | np.generic],
    blocks: Sequence[int] = (1,),
    threads: int = 32,
    shared_bytes: int = 0,
    early: bool = False,
) -> None:
    """Runs a kernel and waits. A NumPy value is passed by value.

    An `early` kernel may start before the one ahead of it has ended.
    """
    function = query("cuModuleGetFunction", query("cuModuleLoadData", ptx.encode()), name.encode())
    call("cuFuncSetAttribute", function, 8, shared_bytes)
    values = [np.array(x.address if isinstance(x, DeviceArray) else x) for x in parameters]
    pointers = (ctypes.c_void_p * len(values))(*(x.ctypes.data for x in values))
    grid = [*blocks, 1, 1][:3]
    # A CUlaunchAttribute for programmatic stream serialisation, and a CUlaunchConfig.
    attribute = np.array([6, 1, *[0] * 7], np.uint64)
    sizes = [*grid, threads, 1, 1, shared_bytes]
    configuration = struct.pack("7IPPI4x", *sizes, 0, attribute.ctypes.data, early)
    call("cuLaunchKernelEx", configuration, function, pointers, 0)
    call("cuCtxSynchronize")


def tensor_map(
    array: DeviceArray,
    box: Sequence[int],
    swizzle_bytes: int = 128,
    steps: Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    """A CUtensorMap of an array of 16-bit elements. Sequences are in the order of its axes.

    `shape` and `strides`, which are in bytes, stand in for the array's own.
    """
    shape, strides = shape or array.host.shape, strides or array.host.strides
    memory = np.zeros(192, np.uint8)
    encoded = memory[-memory.ctypes.data % 64 :][:128]
    rank = len(shape)
    wide, narrow = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
    call(
        "cuTensorMapEncodeTiled",
        *(encoded.ctypes.data, 1, rank, array.address),
        *(wide(*shape[::-1]), wide(*strides[-2::-1])),
        *(narrow(*box[::-1]), narrow(*(steps or [1] * rank)[::-1])),
        *(0, [0, 32, 64, 128].index(swizzle_bytes), 0, 0),
    )
    return encoded
