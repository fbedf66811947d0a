"""Elementwise ops. The compiler fuses them, so each is a linalg.generic of its own."""

import math
import numbers
from collections.abc import Sequence

import numpy as np

from braid import _dtypes, _tensor
from braid._dtypes import DTYPES, is_float, widen
from braid._sizes import Extent, Size
from braid._tensor import Tensor, Value, constant, is_number
from braid._trace import current

# The op for floats, for integers and for booleans.
_OPS: dict[str, tuple[str | None, str | None, str | None]] = {
    "add": ("arith.addf", "arith.addi", "arith.ori"),
    "sub": ("arith.subf", "arith.subi", None),
    "mul": ("arith.mulf", "arith.muli", "arith.andi"),
    "max": ("arith.maximumf", "arith.maxsi", "arith.ori"),
    "min": ("arith.minimumf", "arith.minsi", "arith.andi"),
    "and": (None, "arith.andi", "arith.andi"),
    "or": (None, "arith.ori", "arith.ori"),
    "xor": (None, "arith.xori", "arith.xori"),
    "floordiv": (None, "arith.floordivsi", None),
    "floor": ("math.floor", None, None),
    "ceil": ("math.ceil", None, None),
    "trunc": ("math.trunc", None, None),
    "round": ("math.roundeven", None, None),
    "neg": ("arith.negf", None, None),
    "abs": ("math.absf", "math.absi", None),
    "shl": (None, "arith.shli", None),
    "shr": (None, "arith.shrsi", None),
}
_UNSIGNED_OPS = {
    "max": "arith.maxui",
    "min": "arith.minui",
    "floordiv": "arith.divui",
    "shr": "arith.shrui",
    **{x: f"arith.cmpi u{x}," for x in ("lt", "le", "gt", "ge")},
}
# Integers become floats first.
_FLOAT_OPS = {
    "div": "arith.divf",
    "pow": "math.powf",
    **{x: f"math.{x}" for x in ("exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos")},
    **{x: f"math.{x}" for x in ("exp2", "log2", "log10", "log1p")},
}
_COMPARISONS = {
    "eq": ("arith.cmpf oeq,", "arith.cmpi eq,", "arith.cmpi eq,"),
    "ne": ("arith.cmpf une,", "arith.cmpi ne,", "arith.cmpi ne,"),
    **{
        x: (f"arith.cmpf o{x},", f"arith.cmpi s{x},", f"arith.cmpi u{x},")
        for x in ("lt", "le", "gt", "ge")
    },
}


def common_dtype(values: Sequence[Value]) -> str:
    """A number takes the dtype of the tensors beside it, unless it is of a higher kind."""
    dtype = _dtypes.promote("bool", *(constant(x).dtype for x in values if not is_number(x)))
    for number in filter(is_number, values):
        if not isinstance(number, numbers.Integral | np.bool_ | Size) and not is_float(dtype):
            dtype = "float32"
        elif not isinstance(number, bool | np.bool_) and dtype == "bool":
            dtype = "int64"
    return dtype


def convert(element: str, source: str, dtype: str) -> str:
    """Emits the conversion of one element."""
    trace, before, after = current(), DTYPES[source], DTYPES[dtype]
    if source == dtype:
        return element
    if dtype == "bool":
        return combine("ne", source, element, trace.scalar(0, source))
    if before.bits == after.bits and is_float(source) and is_float(dtype):
        return convert(convert(element, source, "float32"), "float32", dtype)
    if before.mlir == after.mlir:
        return element
    if is_float(source) and dtype in ("int8", "uint8", "int16"):
        # NumPy and PyTorch keep the low bits of an int32. On x86 those are 0 where it overflows.
        fits = combine("lt", source, element, trace.scalar(2.0**31, source))
        low = convert(convert(element, source, "int32"), "int32", dtype)
        return trace.emit(f"arith.select {fits}, {low}, {trace.scalar(0, dtype)} : {after.mlir}")
    grows = after.bits > before.bits
    if is_float(source):
        op = ("extf" if grows else "truncf") if is_float(dtype) else "fptosi"
    elif source in ("bool", "uint8"):
        op = "uitofp" if is_float(dtype) else "extui"
    else:
        op = "sitofp" if is_float(dtype) else "extsi" if grows else "trunci"
    return trace.emit(f"arith.{op} {element} : {before.mlir} to {after.mlir}")


def combine(op: str, dtype: str, *elements: str) -> str:
    """Emits `op` on elements of `dtype`."""
    kind = 0 if is_float(dtype) else 2 if dtype == "bool" else 1
    name = _FLOAT_OPS.get(op) or (_OPS.get(op) or _COMPARISONS[op])[kind]
    if dtype == "uint8":
        name = _UNSIGNED_OPS.get(op, name)
    if name is None:
        raise TypeError(f"'{op}' is not defined for {dtype}")
    return current().emit(f"{name} {', '.join(elements)} : {DTYPES[dtype].mlir}")


def _map(
    op: str, values: Sequence[Value], dtypes: Sequence[str], inner: str, result: str
) -> Tensor:
    """Converts `values` to `dtypes`, applies `op`, and converts from `inner` to `result`."""
    values = [x if is_number(x) else constant(x) for x in values]
    tensors = [x for x in values if isinstance(x, Tensor)]
    shape = _tensor.broadcast_shape(*(x.shape for x in tensors))

    def body(*arguments: str) -> str:
        given = iter(arguments)
        elements = [
            convert(next(given), x.dtype, dtype)
            if isinstance(x, Tensor)
            else current().scalar(x, dtype)
            for x, dtype in zip(values, dtypes, strict=True)
        ]
        if op == "select":
            return current().emit(f"arith.select {', '.join(elements)} : {DTYPES[result].mlir}")
        return convert(
            elements[0] if op == "copy" else combine(op, dtypes[0], *elements), inner, result
        )

    inputs = [(x, _tensor.stretched(x, shape)) for x in tensors]
    return _tensor.generic(inputs, _tensor.empty(shape, result), body)


def _shift(op: str, x: Value, amount: Value, dtype: str) -> Tensor:
    """As in NumPy and PyTorch, an amount that is negative or too large moves all bits out."""
    most = DTYPES[dtype].bits - 1
    if is_float(dtype) or dtype == "bool":
        raise TypeError(f"shifts are not defined for {dtype}")
    if isinstance(amount, int) and 0 <= amount <= most:
        return _map(op, [x, amount], [dtype] * 2, dtype, dtype)
    amount = cast(amount, dtype)
    fits = (amount >= 0) & (amount <= most)
    moved = _map(op, [x, where(fits, amount, most)], [dtype] * 2, dtype, dtype)
    return moved if op == "shr" and dtype != "uint8" else where(fits, moved, 0)


def reinterpret(x: Tensor, dtype: str) -> Tensor:
    """The same bits as another dtype of that size."""
    before, after = DTYPES[x.dtype], DTYPES[dtype]
    if before.bits != after.bits:
        raise TypeError(f"{x.dtype} and {dtype} differ in size")
    return _tensor.generic(
        [(x, _tensor.loops(x.ndim))],
        _tensor.empty(x.shape, dtype),
        lambda a, _: current().emit(f"arith.bitcast {a} : {before.mlir} to {after.mlir}"),
    )


def apply(op: str, *values: Value) -> Tensor:
    dtype = common_dtype(values)
    if op in ("shl", "shr"):
        return _shift(op, values[0], values[1], dtype)
    if op == "abs" and dtype == "uint8":
        return constant(values[0])
    if op in _FLOAT_OPS and not is_float(dtype):
        dtype = "float32"
    if op in _COMPARISONS:
        dtype = widen(dtype) if DTYPES[dtype].bits == 8 else dtype
        return _map(op, values, [dtype] * len(values), "bool", "bool")
    # Like PyTorch, keep a number such as 0.1 in f32 beside narrower floats.
    return _map(op, values, [widen(dtype)] * len(values), widen(dtype), dtype)


def cast(x: Value, dtype: str) -> Tensor:
    x = _tensor.full((), x, dtype) if is_number(x) else constant(x)
    return x if x.dtype == dtype else _map("copy", [x], [dtype], dtype, dtype)


def where(condition: Value, a: Value, b: Value) -> Tensor:
    """`a` where `condition` holds, and `b` elsewhere."""
    dtype = common_dtype([a, b])
    return _map("select", [condition, a, b], ["bool", dtype, dtype], dtype, dtype)


def arange(count: Extent) -> Tensor:
    """The int64 numbers from 0 to `count` - 1."""

    def body(_: str) -> str:
        index = current().emit("linalg.index 0 : index")
        return current().emit(f"arith.index_cast {index} : index to i64")

    return _tensor.generic([], _tensor.empty([count], "int64"), body)


def widened(x: Value) -> tuple[Tensor, str]:
    """`x` in the type to compute in, and the type that a float result of it has."""
    x = constant(x)
    dtype = x.dtype if is_float(x.dtype) else "float32"
    return cast(x, widen(dtype)), dtype


def power(x: Tensor, exponent: Value) -> Tensor:
    known = exponent if isinstance(exponent, int | float) else None
    if known in (2, 3) and (is_float(x.dtype) or isinstance(known, int)):
        wide = cast(x, widen(x.dtype))
        return cast(wide * wide if known == 2 else wide * wide * wide, x.dtype)
    if known in (0.5, -0.5):
        return apply("sqrt" if known == 0.5 else "rsqrt", x)
    return apply("pow", x, exponent)


def maximum(a: Value, b: Value) -> Tensor:
    return apply("max", a, b)


def minimum(a: Value, b: Value) -> Tensor:
    return apply("min", a, b)


def exp(x: Value) -> Tensor:
    return apply("exp", x)


def log(x: Value) -> Tensor:
    return apply("log", x)


def sqrt(x: Value) -> Tensor:
    return apply("sqrt", x)


def tanh(x: Value) -> Tensor:
    return apply("tanh", x)


def relu(x: Value) -> Tensor:
    return apply("max", x, 0)


def sigmoid(x: Value) -> Tensor:
    wide, dtype = widened(x)
    return cast(1 / (1 + exp(-wide)), dtype)


def silu(x: Value) -> Tensor:
    wide, dtype = widened(x)
    return cast(wide / (1 + exp(-wide)), dtype)


def gelu(x: Value, approximate: bool = False) -> Tensor:
    """With `approximate`, the form with tanh."""
    wide, dtype = widened(x)
    if approximate:
        gate = tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))
    else:
        gate = apply("erf", wide * math.sqrt(0.5))
    return cast(0.5 * wide * (1 + gate), dtype)
