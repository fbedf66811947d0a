"""Ops that move elements: transposes, reshapes, slices, padding and gathers."""

import functools
import itertools
import operator
import sys
from collections.abc import Sequence
from typing import Any

from braid import _arrays, _dtypes, _pointwise, _sizes, _tensor, _trace
from braid._sizes import Extent, Size, least, most
from braid._tensor import Tensor, Value, constant, emit, normalize_axis
from braid._trace import current


def count(shape: Sequence[Extent]) -> Extent:
    return functools.reduce(operator.mul, shape, 1)


def _extent(value: Any) -> Extent:
    if isinstance(value, bool):
        raise TypeError(f"{value} is a bool, expected an integer")
    return value if isinstance(value, Size) else operator.index(value)


def copy(x: Tensor, subscripts: Sequence[str], shape: Sequence[Extent]) -> Tensor:
    return _tensor.generic([(x, subscripts)], _tensor.empty(shape, x.dtype), lambda a, _: a)


def permute(x: Tensor, axes: Sequence[int]) -> Tensor:
    order = [normalize_axis(axis, x.ndim) for axis in axes]
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"{list(axes)} is no order of the axes of {x!r}")
    if order == sorted(order):
        return x
    return copy(x, [f"d{order.index(i)}" for i in range(x.ndim)], [x.shape[i] for i in order])


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.ndim) if axis != source]
    return permute(x, [*order[:destination], source, *order[destination:]])


def broadcast(x: Tensor, shape: Sequence[Extent]) -> Tensor:
    shape = _tensor.broadcast_shape(shape, x.shape)
    return x if shape == x.shape else copy(x, _tensor.stretched(x, shape), shape)


def retype(x: Tensor, shape: Sequence[Extent]) -> Tensor:
    """`x` with other names for its sizes."""
    if _trace.tensor_type(shape, x.dtype) == x._type:
        return Tensor(x._value, tuple(shape), x.dtype)
    return emit(f"tensor.cast {x._value} : {x._type} to", shape, x.dtype)


def _cannot_reshape(x: Tensor, shape: Sequence[Extent]) -> str:
    return f"cannot reshape {x!r} to {_arrays.format_shape(shape)}"


def _resolve_shape(x: Tensor, wanted: Sequence[Extent]) -> tuple[Extent, ...]:
    shape = [_extent(size) for size in wanted]
    problem = ValueError(_cannot_reshape(x, wanted))
    if -1 in shape:
        axis = shape.index(-1)
        if (others := count(shape[:axis] + shape[axis + 1 :])) == 0:
            raise problem
        shape[axis] = _sizes.floor_divide(count(x.shape), others, is_count=True)
    negative = any(isinstance(size, int) and size < 0 for size in shape)
    if negative or _tensor.agree(count(shape), count(x.shape)) is None:
        raise problem
    return tuple(shape)


def reshape(x: Tensor, wanted: Sequence[Extent]) -> Tensor:
    """A collapse and an expansion, each in as many groups as can be shown to match."""
    shape = _resolve_shape(x, wanted)
    if shape == x.shape:
        return x
    if 0 in x.shape or 0 in shape:
        if (rest := count(x.shape) + count(shape)) != 0:
            current().require_within(rest, 0, 1, _cannot_reshape(x, shape))
        return _tensor.empty(shape, x.dtype)
    if not shape or not x.shape:
        x = retype(x, [1] * x.ndim)
        if not shape:
            return emit(f"tensor.collapse_shape {x._value} [] : {x._type} into", (), x.dtype)
        return retype(_expand(x, [], [1] * len(shape)), shape)

    leading = list(itertools.accumulate(shape, operator.mul))
    cuts = [(0, 0)]
    for end, size in enumerate(itertools.accumulate(x.shape[:-1], operator.mul), 1):
        if size in leading[cuts[-1][1] : -1]:
            cuts.append((end, leading.index(size, cuts[-1][1]) + 1))
    cuts.append((x.ndim, len(shape)))
    merged, split = (
        [list(range(a[side], b[side])) for a, b in itertools.pairwise(cuts)] for side in (0, 1)
    )
    if len(merged) != x.ndim:
        sizes = [count([x.shape[axis] for axis in group]) for group in merged]
        x = emit(f"tensor.collapse_shape {x._value} {merged} : {x._type} into", sizes, x.dtype)
    sizes = [count([shape[axis] for axis in group]) for group in split]
    if len(split) == len(shape) and sizes[-1] != x.shape[-1]:
        # An op over both sizes has the compiler check that they agree.
        return copy(x, _tensor.loops(x.ndim), shape)
    x = retype(x, sizes)
    return x if len(split) == len(shape) else _expand(x, split, shape)


def _expand(x: Tensor, groups: list[list[int]], shape: Sequence[Extent]) -> Tensor:
    return emit(
        f"tensor.expand_shape {x._value} {groups} output_shape [{current().mixed(shape)}] "
        f": {x._type} into",
        shape,
        x.dtype,
    )


def narrow(x: Tensor, axis: int, start: Extent, size: Extent, step: int = 1) -> Tensor:
    if (start, size, step) == (0, x.shape[axis], 1):
        return x
    shape = [*x.shape[:axis], size, *x.shape[axis + 1 :]]
    return _extract(x, axis, start, shape, step, shape)


def _extract(
    x: Tensor, axis: int, start: Extent, sizes: list[Extent], step: int, shape: list[Extent]
) -> Tensor:
    if 0 in x.shape:
        return _tensor.empty(shape, x.dtype)
    starts = [start if i == axis else 0 for i in range(x.ndim)]
    steps = [step if i == axis else 1 for i in range(x.ndim)]
    ranges = " ".join(f"[{current().mixed(part)}]" for part in (starts, sizes, steps))
    return emit(f"tensor.extract_slice {x._value}{ranges} : {x._type} to", shape, x.dtype)


def find_place(x: Tensor, axis: int, index: Any) -> Extent:
    """`index`, counted from the start of `axis`, which must have it."""
    size = x.shape[axis]
    at, problem = (
        _from_start(_extent(index), size),
        f"index {index} is outside axis {axis} of {x!r}",
    )
    if isinstance(at, Size) or isinstance(size, Size):
        current().require_within(at, 0, size, problem)
    elif not 0 <= at < size:
        raise IndexError(problem)
    return at


def select(x: Tensor, axis: int, index: Extent) -> Tensor:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    return _extract(x, axis, find_place(x, axis, index), [*before, 1, *after], 1, [*before, *after])


def _from_start(index: Extent, size: Extent) -> Extent:
    """`index`, which counts from the end if it is negative."""
    is_negative = -most(least(index, 0), -1)
    return index + size * is_negative


def clamp_bound(bound: Extent, size: Extent) -> Extent:
    """The start or the stop of a slice, as Python reads it."""
    if isinstance(bound, Size):
        return least(most(_from_start(bound, size), 0), size)
    bound = max(-sys.maxsize, min(bound, sys.maxsize))
    return most(size + bound, 0) if bound < 0 else least(bound, size) if bound else 0


def find_bounds(part: slice, size: Extent) -> tuple[Extent, Extent]:
    """The start of a slice, and how far it reaches from there."""
    start = 0 if part.start is None else clamp_bound(_extent(part.start), size)
    stop = size if part.stop is None else clamp_bound(_extent(part.stop), size)
    return start, stop if start == 0 else most(stop - start, 0)


def _slice(x: Tensor, axis: int, part: slice) -> Tensor:
    step = 1 if part.step is None else operator.index(part.step)
    if step < 1:
        raise ValueError("the step of a slice must be positive")
    start, length = find_bounds(part, x.shape[axis])
    return narrow(x, axis, start, (length + step - 1) // step, step)


def subscript(x: Tensor, index: Any) -> Tensor:
    """NumPy's basic indexing, or the rows that one tensor of integers names."""
    if isinstance(index, Tensor) or _arrays.is_array(index):
        return take(x, 0, [constant(index)])
    parts = list(index) if isinstance(index, tuple) else [index]
    named = sum(part is not None and part is not ... for part in parts)
    if named > x.ndim or sum(part is ... for part in parts) > 1:
        raise IndexError(f"too many indices for {x!r}")
    axis, skipped = 0, x.ndim - named
    for part in parts:
        if part is ...:
            axis += skipped
        elif part is None or isinstance(part, slice):
            x = _slice(x, axis, part) if part else reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])
            axis += 1
        else:
            x = select(x, axis, _extent(part))
    return _tensor.detach(x)


def concat(tensors: Sequence[Value], axis: int = 0) -> Tensor:
    dtype = _pointwise.common_dtype(tensors)
    first, *rest = parts = [_pointwise.cast(x, dtype) for x in tensors]
    axis = normalize_axis(axis, first.ndim)
    shape = list(first.shape)
    for x in rest:
        for i, size in enumerate(x.shape[: first.ndim]):
            both = shape[i] + size if i == axis else _tensor.agree(shape[i], size)
            if both is None or x.ndim != first.ndim:
                raise ValueError(f"cannot join {first!r} and {x!r} along axis {axis}")
            shape[i] = both
    parts = [x for x in parts if x.shape[axis] != 0] or [first]
    if len(parts) == 1:
        return _tensor.detach(parts[0])
    values, types = _tensor.operands(parts).split(" : ")
    return emit(f"tensor.concat dim({axis}) {values} : ({types}) ->", shape, dtype)


def pad(x: Tensor, low: Sequence[int], high: Sequence[int], value: float) -> Tensor:
    """A negative width cuts off."""
    if min([0, *low, *high]) < 0:
        x = pad(x, [max(n, 0) for n in low], [max(n, 0) for n in high], value)
        for axis, (a, b) in enumerate(zip(low, high, strict=True)):
            x = narrow(x, axis, max(-a, 0), x.shape[axis] + min(a, 0) + min(b, 0))
        return x
    if not any(low) and not any(high):
        return x
    shape = [a + size + b for a, size, b in zip(low, x.shape, high, strict=True)]
    if 0 in x.shape:
        return _tensor.full(shape, value, x.dtype)
    trace = current()
    indices = ", ".join(f"{trace.fresh()}: index" for _ in x.shape)
    return emit(
        f"tensor.pad {x._value} low{list(low)} high{list(high)} {{\n^bb0({indices}):\n"
        f"  tensor.yield {trace.scalar(value, x.dtype)} : {_dtypes.DTYPES[x.dtype].mlir}\n"
        f"}} : {x._type} to",
        shape,
        x.dtype,
    )


def gather(
    x: Tensor,
    shape: Sequence[Extent],
    subscripts: Sequence[int | tuple[Tensor, Sequence[str]]],
    wrap: bool,
) -> Tensor:
    """Each subscript of `x` is a loop over `shape`, or a tensor and how those loops read it."""
    trace = current()
    indices = [part for part in subscripts if not isinstance(part, int)]
    for index, _ in indices:
        if _dtypes.is_float(index.dtype) or index.dtype == "bool":
            raise TypeError(f"an index is {index.dtype}, expected integers")

    if 0 in x.shape:
        trace.require_within(count(shape), 0, 1, "an index is out of range for a size of 0")
        return _tensor.empty(shape, x.dtype)

    def check(element: str, index: Tensor, extent: Extent) -> str:
        type_, size = _dtypes.DTYPES[index.dtype].mlir, trace.index(extent)
        op = "index_castui" if index.dtype == "uint8" else "index_cast"
        at = trace.emit(f"arith.{op} {element} : {type_} to index")
        if wrap:
            negative = trace.emit(f"arith.cmpi slt, {at}, {trace.index(0)} : index")
            moved = trace.emit(f"arith.addi {at}, {size} : index")
            at = trace.emit(f"arith.select {negative}, {moved}, {at} : index")
        inside = trace.emit(f"arith.cmpi ult, {at}, {size} : index")
        owner = "" if index._name[1].isdigit() else f" in argument '{index._name[1:]}'"
        trace.require(inside, f"an index{owner} is out of range for a size of {extent}")
        return at

    def body(*elements: str) -> str:
        given = iter(elements)
        place = [
            trace.emit(f"linalg.index {part} : index")
            if isinstance(part, int)
            else check(next(given), part[0], size)
            for part, size in zip(subscripts, x.shape, strict=True)
        ]
        return trace.emit(f"tensor.extract {x._value}[{', '.join(place)}] : {x._type}")

    return _tensor.generic(indices, _tensor.empty(shape, x.dtype), body)


def take(x: Tensor, axis: int, indices: Sequence[Tensor], wrap: bool = True) -> Tensor:
    """Indexes neighbouring axes from `axis` on, each with a tensor."""
    end = normalize_axis(axis + len(indices) - 1, x.ndim) + 1
    middle = _tensor.broadcast_shape(*(index.shape for index in indices))
    shape = [*x.shape[:axis], *middle, *x.shape[end:]]
    looked_up = [(index, _tensor.stretched(index, middle, axis)) for index in indices]
    return gather(
        x, shape, [*range(axis), *looked_up, *range(axis + len(middle), len(shape))], wrap
    )
