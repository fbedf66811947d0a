"""Assignments to the arguments of a function, which change the caller's arrays in place."""

from typing import Any

from braid import _arrays, _loops, _pointwise, _tensor, _views
from braid._sizes import Extent
from braid._tensor import Tensor, Value
from braid._trace import current


def _spell_out(x: Tensor, index: Any) -> list[Any]:
    """One part of `index` for each axis."""
    parts = list(index) if isinstance(index, tuple) else [index]
    dots = [i for i, part in enumerate(parts) if part is ...]
    if any(part is None for part in parts) or len(dots) > 1 or len(parts) - len(dots) > x.ndim:
        raise IndexError(f"too many indices for {x!r}")
    at = dots[0] if dots else len(parts)
    parts[at : at + 1] = [slice(None)] * (x.ndim - len(parts) + len(dots))
    return [_tensor.constant(part) if _arrays.is_array(part) else part for part in parts]


def _put(x: Tensor, parts: list[Any], value: Tensor) -> Tensor:
    starts: list[Extent | Tensor] = []
    sizes: list[Extent] = []
    lists = [part for part in parts if isinstance(part, Tensor)]
    listed = _tensor.broadcast_shape(*(part.shape for part in lists))
    for axis, (part, size) in enumerate(zip(parts, x.shape, strict=True)):
        length: Extent = 1
        if isinstance(part, Tensor):
            places = _loops.check_places(part, size, wrap=True)
            starts.append(_views.broadcast(places, listed).reshape(_views.count(listed)))
        elif isinstance(part, slice):
            if part.step not in (None, 1):
                raise ValueError("a slice that is assigned to cannot have a step")
            start, length = _views.find_bounds(part, size)
            starts.append(start)
        else:
            starts.append(_views.find_place(x, axis, part))
        sizes.append(length)

    # As in NumPy, the axes of the lists come first unless they and the numbers are neighbours.
    picked = [axis for axis, part in enumerate(parts) if not isinstance(part, slice)]
    kept = [size for axis, size in enumerate(sizes) if axis not in picked]
    at = picked[0] if lists and picked[-1] - picked[0] < len(picked) else 0
    shape = (*kept[:at], *listed, *kept[at:])
    stretched = _tensor.broadcast_shape(shape, value.shape)
    if len(stretched) > len(shape) or any(
        a == 1 != b for a, b in zip(shape, stretched, strict=True)
    ):
        raise ValueError(
            f"cannot assign {value!r} to a part of shape {_arrays.format_shape(shape)}"
        )
    # An op over both shapes has the compiler check that they agree.
    value = _views.copy(value, _tensor.stretched(value, shape), shape)
    if not lists:
        return _loops.insert(
            value.reshape(sizes), x, [n for n in starts if not isinstance(n, Tensor)]
        )
    sizes[picked[0]] = _views.count(listed)
    value = value.reshape(*kept[:at], sizes[picked[0]], *kept[at:])
    return _loops.scatter(
        x, starts, _views.move_axis(value, at, picked[0]).reshape(sizes), picked[0]
    )


def assign(x: Tensor, index: Any, value: Value) -> None:
    trace = current()
    if x._parameter is None or x._parameter in trace.weights:
        raise TypeError(f"cannot assign to {x!r}: only an argument that is not bound can change")
    if len(trace.scopes) > 1:
        raise TypeError(f"cannot assign to argument '{x._parameter}' in a function of one segment")
    updated = _put(x, _spell_out(x, index), _pointwise.cast(value, x.dtype))._value
    trace.updates[x._parameter] = updated
    object.__setattr__(x, "_name", updated)
