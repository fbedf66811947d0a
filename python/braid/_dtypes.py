"""Element types, by the names that NumPy, MLIR, DLPack and Braid's C interface give them."""

from typing import NamedTuple

# DLPack's type codes: those that the number of bits follows, and whole names.
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMES = {
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
}


class DType(NamedTuple):
    mlir: str
    braid_type: int
    bits: int


# In the order of promotion.
DTYPES = {
    "bool": DType("i1", 5, 1),
    "int8": DType("i8", 6, 8),
    "uint8": DType("i8", 6, 8),
    "int16": DType("i16", 7, 16),
    "int32": DType("i32", 8, 32),
    "int64": DType("i64", 9, 64),
    **{x: DType(f"f8{x[7:].upper()}", 6, 8) for x in _NAMES.values() if x != "bool"},
    "float16": DType("f16", 3, 16),
    "bfloat16": DType("bf16", 4, 16),
    "float32": DType("f32", 1, 32),
    "float64": DType("f64", 2, 64),
}


def from_dlpack(code: int, bits: int) -> str:
    return _NAMES.get(code) or f"{_KINDS.get(code, 'float')}{bits}"


def to_dlpack(dtype: str) -> int:
    names = {name: code for code, name in (*_KINDS.items(), *_NAMES.items())}
    return names[dtype if dtype in names else dtype.rstrip("0123456789")]


def from_braid(braid_type: int, unsigned: bool, narrow_float: str) -> str:
    """An 8-bit float that DLPack is not known to have stays a byte."""
    names = [name for name, dtype in DTYPES.items() if dtype.braid_type == braid_type]
    name = next((x for x in names if DTYPES[x].mlir == narrow_float), names[0])
    return "u" * (unsigned and name != "bool") + name


def name_of(dtype: object) -> str:
    """The name of a string, NumPy or PyTorch type that the expression layer computes in."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in DTYPES:
        raise TypeError(f"Braid has no dtype {name}; it has {', '.join(DTYPES)}")
    return name


def is_float(dtype: str) -> bool:
    return "float" in dtype


def widen(dtype: str) -> str:
    """The type in which arithmetic on `dtype` is done."""
    return "float32" if is_float(dtype) and DTYPES[dtype].bits < 32 else dtype


def integers(dtype: str) -> tuple[int, int]:
    """The least value of `dtype`, and one more than the largest."""
    half = 1 << DTYPES[dtype].bits - 1
    return (0, 2 * half) if dtype == "uint8" else (-half, half)


def promote(*dtypes: str) -> str:
    if len(set(filter(is_float, dtypes))) > 1:
        dtypes += ("float32",)
    if {"int8", "uint8"} <= set(dtypes):
        dtypes += ("int16",)
    return max(dtypes, key=list(DTYPES).index)
