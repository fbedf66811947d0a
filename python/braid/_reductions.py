"""Sums, maxima, softmax and norms."""

import math

from braid import _pointwise, _tensor, _views
from braid._dtypes import integers, is_float, widen
from braid._pointwise import cast, widened
from braid._sizes import Extent, Size
from braid._tensor import Axes, Tensor, Value, constant, normalize_axis

# A running sum in float32 can lose half a unit in the last place with each term. Past this many
# terms that shows beside NumPy's and PyTorch's pairwise sums.
_MOST_FLOAT32_TERMS = 1024


def _normalize(axes: Axes, ndim: int) -> list[int]:
    given = range(ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    chosen = sorted(normalize_axis(axis, ndim) for axis in given)
    if len(set(chosen)) != len(chosen):
        raise ValueError(f"the axes {axes} name one axis twice")
    return chosen


def count(x: Tensor, axes: Axes) -> Extent:
    """How many elements of `x` go into each result of a reduction."""
    return _views.count([x.shape[axis] for axis in _normalize(axes, x.ndim)])


def identity(op: str, dtype: str) -> float:
    if op == "add" or dtype == "bool":
        return op == "min"
    if is_float(dtype):
        return math.inf if op == "min" else -math.inf
    lowest, end = integers(dtype)
    return end - 1 if op == "min" else lowest


def reduce(op: str, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    """Reduces with "add", "max" or "min". Integers and booleans sum to int64."""
    summed = _normalize(axes, x.ndim)
    kept = [axis for axis in range(x.ndim) if axis not in summed]
    dtype = "int64" if op == "add" and not is_float(x.dtype) else x.dtype
    terms = count(x, axes)
    is_long = isinstance(terms, Size) or terms > _MOST_FLOAT32_TERMS
    wide = cast(x, "float64" if op == "add" and is_float(dtype) and is_long else widen(dtype))
    result = _tensor.generic(
        [(wide, [f"d{(kept + summed).index(axis)}" for axis in range(x.ndim)])],
        _tensor.full([x.shape[axis] for axis in kept], identity(op, wide.dtype), wide.dtype),
        lambda element, total: _pointwise.combine(op, wide.dtype, element, total),
        len(summed),
    )
    result = cast(result, dtype)
    shape = [1 if axis in summed else size for axis, size in enumerate(x.shape)]
    return _views.reshape(result, shape) if keepdims else result


def mean(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    wide, dtype = widened(x)
    return cast(wide.sum(axes, keepdims) / count(x, axes), dtype)


def centre(x: Tensor, axes: Axes) -> Tensor:
    """`x` less its mean, to the precision of that difference and not only of `x`.

    A norm divides by the spread, which would magnify the mean's rounding where the spread is
    small. So what the rounding leaves is subtracted too, and equal elements give exactly zero.
    """
    precise = mean(cast(x, "float64"), axes, keepdims=True)
    rounded = cast(precise, x.dtype)
    near = x - rounded
    rest = mean(near, axes, keepdims=True) if x.dtype == "float64" else precise - rounded
    return near - cast(rest, x.dtype)


def normalize_exponentials(x: Tensor, axis: int, dtype: str, zero_masked_rows: bool) -> Tensor:
    return _tensor.emit(
        f"braid.softmax {x._value} dimension = {normalize_axis(axis, x.ndim)} "
        f"{'zero_masked_rows ' * zero_masked_rows}: {x._type} ->",
        x.shape,
        dtype,
    )


def softmax(x: Value, axis: int = -1) -> Tensor:
    x = constant(x)
    x = x if is_float(x.dtype) else cast(x, "float32")
    return normalize_exponentials(x, axis, x.dtype, zero_masked_rows=False)


def layer_norm(
    x: Value, weight: Value = None, bias: Value = None, eps: float = 1e-5, axis: Axes = -1
) -> Tensor:
    wide, dtype = widened(x)
    centred = centre(wide, axis)
    y = centred * _pointwise.apply("rsqrt", (centred * centred).mean(axis, keepdims=True) + eps)
    y = y if weight is None else y * weight
    return cast(y if bias is None else y + bias, dtype)
