"""What differs between array libraries. The extension module calls in here too."""

import ctypes
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from braid import _dtypes, _native

# DLPack's device types.
CPU, CUDA = 1, 2

_CACHE_LINE = 64
# Below this, aligning a result costs more than its vector stores gain.
_ALIGNED_BYTES = 1 << 16


class Layout(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    device_type: int = CPU
    device_id: int = 0
    read_only: bool = False

    @property
    def device(self) -> str:
        names = {CPU: "cpu", CUDA: f"cuda:{self.device_id}"}
        return names.get(self.device_type, f"DLPack device type {self.device_type}")


class _Bits(np.ndarray[Any, Any]):
    """NumPy's DLPack refuses the floats of `ml_dtypes`, so those travel as unsigned integers."""

    dlpack_code: int | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.dlpack_code = getattr(source, "dlpack_code", None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _as_bits, (np.asarray(self), self.dlpack_code)


def _as_bits(array: Any, code: int) -> _Bits:
    bits: _Bits = array.view(f"u{array.itemsize}").view(_Bits)
    bits.dlpack_code = code
    return bits


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)


def classify(kind: Any) -> tuple[bool, bool, Callable[..., Any], object]:
    """Whether `kind` is an array, whether PyTorch's, its allocator, and DLPack's functions."""
    table = getattr(kind, "__dlpack_c_exchange_api__", None)
    torch = sys.modules.get("torch")
    if torch and issubclass(kind, torch.Tensor):
        # A subclass that dispatches by itself keeps its elements elsewhere, if it has any.
        plain = kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        return plain, plain, _allocate_torch, table
    masked = "numpy.ma" in sys.modules and issubclass(kind, np.ma.MaskedArray)
    return hasattr(kind, "__dlpack__") and not masked, False, _allocate_numpy, table


@functools.cache
def _torch_dtype(code: int, bits: int) -> Any:
    return getattr(sys.modules["torch"], _dtypes.from_dlpack(code, bits))


def _allocate_torch(like: Any, shape: list[int], code: int, bits: int, device_type: int) -> Any:
    return sys.modules["torch"].empty(shape, dtype=_torch_dtype(code, bits), device=like.device)


@functools.cache
def _numpy_dtype(code: int, bits: int) -> np.dtype[Any]:
    try:
        return np.dtype(_dtypes.from_dlpack(code, bits))
    except TypeError:
        name = _dtypes.from_dlpack(code, bits)
        raise TypeError(f"a {name} result needs PyTorch tensors or `import ml_dtypes`") from None


def _allocate_numpy(like: Any, shape: list[int], code: int, bits: int, device_type: int) -> Any:
    if device_type != CPU:
        raise TypeError("these device arrays offer no allocator through DLPack; pass `out`")
    dtype = _numpy_dtype(code, bits)
    size = math.prod(shape) * bits // 8
    if size < _ALIGNED_BYTES:
        return np.empty(shape, dtype)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def shareable(name: str, value: Any) -> Any:
    """`value`, or else its elements, in a form that DLPack can share."""
    if isinstance(value, np.generic):
        value = np.asarray(value)
    if isinstance(value, np.ndarray) and classify(type(value))[0]:
        if not value.dtype.isnative or any(x % (value.itemsize or 1) for x in value.strides):
            value = np.array(value, value.dtype.newbyteorder("="), order="C")
        return disguise(value)
    if is_torch(value):
        if value.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise ValueError(
                f"{name} requires a gradient, which Braid does not compute; "
                "detach it, or call under torch.no_grad()"
            )
        _refuse_tangent(name, value)
        return value.resolve_neg() if value.is_neg() else value
    return value


def _refuse_tangent(name: str, tensor: Any) -> None:
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(
            f"{name} has a forward-mode tangent, which Braid does not compute; detach it"
        )


def disguise(value: Any) -> Any:
    is_foreign = isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2
    if is_foreign and value.dtype.name in _dtypes.DTYPES:
        return _as_bits(value, _dtypes.to_dlpack(value.dtype.name))
    return value


def to_bfloat16(value: float) -> Any:
    bits = int(np.float32(value).view(np.uint32))
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    stored = np.array(0x7FC0 if math.isnan(value) else nearest, np.uint16)
    return _as_bits(stored, _dtypes.to_dlpack("bfloat16"))


def inspect(name: str, value: Any) -> Layout:
    if not classify(type(value))[0]:
        raise TypeError(f"{name} is a {type(value).__name__}, expected a plain array or tensor")
    if is_torch(value) and value.is_meta:
        raise ValueError(f"{name} is on the device meta, which holds no elements")
    try:
        code, bits, shape, device_type, device_id, read_only = _native.inspect(value)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise TypeError(f"{name} cannot be shared through DLPack: {reason}") from error
    dtype = _dtypes.from_dlpack(getattr(value, "dlpack_code", None) or code, bits)
    return Layout(dtype, tuple(shape), device_type, device_id, read_only)


def find_cuts(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The axes along which an array is cut from a dense one, with its last axis whole."""
    cuts, expected, inner = [], 1, 0
    for axis in reversed(range(len(shape))):
        if shape[axis] != 1 and strides[axis] != expected:
            is_outer = axis < len(shape) - 2 and 0 not in shape
            if not is_outer or strides[axis] < expected or strides[axis] % inner:
                return ()
            cuts.append(axis + 1)
            expected = strides[axis]
        inner, expected = expected, expected * shape[axis]
    return tuple(reversed(cuts))


def get_strides(value: Any) -> Sequence[int] | None:
    """In elements, of an array in the host's memory."""
    if isinstance(value, np.ndarray):
        return [x // value.itemsize for x in value.strides]
    return value.stride() if is_torch(value) and value.is_cpu else None


def get_bytes(dense: Any) -> memoryview:
    """The elements of a dense array in the host's memory."""
    flat = dense.reshape(-1)
    own = flat.view(sys.modules["torch"].uint8).numpy() if is_torch(flat) else flat.view(np.uint8)
    return memoryview(own)


def snapshot(name: str, value: Any) -> Any:
    """A dense copy of a weight, which later changes to `value` do not reach."""
    if is_torch(value):
        inspect(name, value)
        _refuse_tangent(name, value)
        return value.detach().clone(memory_format=sys.modules["torch"].contiguous_format)
    value = shareable(name, value)
    if isinstance(value, np.ndarray):
        inspect(name, value)
        return value.copy()
    # Only its own library could copy a device array.
    return np.from_dlpack(value).copy() if inspect(name, value).device_type == CPU else value


def format_shape(shape: Sequence[object]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


@functools.cache
def choose_target(device_type: int, device_id: int) -> str:
    if device_type != CUDA:
        return "host"
    driver = ctypes.CDLL("libcuda.so.1")
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    capability_major, capability_minor = 75, 76
    if status := (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), device_id)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), capability_major, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), capability_minor, device)
    ):
        raise RuntimeError(f"the CUDA driver cannot describe device {device_id}: error {status}")
    if major.value < 8:
        raise ValueError(
            f"cuda:{device_id} has compute capability {major.value}.{minor.value}, "
            "but Braid needs 8.0 or later"
        )
    return "sm_90a" if (major.value, minor.value) == (9, 0) else "sm_80"
