"""Maps a traced function over the segments of ragged batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from braid import _ragged, _sizes, _tensor, _trace, _views
from braid._ragged import Paged, Ragged
from braid._sizes import Extent, Size
from braid._tensor import Tensor, constant
from braid._trace import current


@dataclass(frozen=True)
class Segments:
    """A ragged result: the rows of the segments of `batches[source]`, which stand for `axis`."""

    values: Tensor
    source: int
    axis: int


def _scope() -> _trace.Scope:
    return current().scopes[-1]


def segment() -> Size:
    """The number of the segment that a function is computing. It can index a tensor."""
    if (number := _scope().segment) is None:
        raise TypeError("there is no segment here, as no argument is ragged")
    return number


def varies(size: Extent) -> bool:
    return bool(_sizes.symbols(size) & _scope().lengths)


def _layout(name: str, batch: Ragged | Paged) -> list[Tensor]:
    (_, values), *layout = ((part, constant(x)) for part, x in _ragged.take_apart(batch).items())
    for part, x in layout:
        rank = 1 + (part == "table" and len(layout) == 2)
        if x.dtype not in ("int32", "int64"):
            raise TypeError(f"argument '{name}' has {x.dtype} {part}, expected int32 or int64")
        if x.ndim != rank:
            raise ValueError(
                f"argument '{name}' has {part} of {x.ndim} dimensions, expected {rank}"
            )
    if values.ndim <= isinstance(batch, Paged):
        raise ValueError(f"argument '{name}' has values without rows")
    if batch.typical is not None and not (type(batch.typical) is int and batch.typical > 0):
        raise ValueError(f"argument '{name}' has typical={batch.typical!r}, expected a length")
    return [x for _, x in layout]


def _row(batch: Ragged | Paged) -> tuple[_trace.Shape, str]:
    """The shape and the dtype of one row."""
    values = constant(batch.pages if isinstance(batch, Paged) else batch.values)
    return values.shape[1 + isinstance(batch, Paged) :], values.dtype


def _ragged_type(shape: Sequence[Extent], dtype: str) -> str:
    return f"!braid.ragged<?x{_trace.shaped(shape[1:], dtype)}>"


def _kind(layout: Sequence[Tensor]) -> str:
    return "spans" if len(layout) == 2 else "offsets"


def _cut(batch: Ragged | Paged, layout: Sequence[Tensor]) -> tuple[str, str]:
    """Emits the ragged value of `batch`, and returns it with its type."""
    shape, dtype = _row(batch)
    hints = [batch.typical] + [0] * sum(isinstance(size, Size) for size in shape)
    values = constant(batch.pages if isinstance(batch, Paged) else batch.values)
    names, types = _tensor.operands([values, *layout]).split(" : ")
    names = " starts ".join(names.rsplit(", ", len(layout) == 3))
    typical = f" typical = {hints}" if batch.typical else ""
    type_ = _ragged_type([0, *shape], dtype)
    kind = "pages" if isinstance(batch, Paged) else _kind(layout)
    return current().emit(f"braid.ragged.from_{kind} {names}{typical} : {types} -> {type_}"), type_


def _join(ragged: str, rows: Tensor, batch: Ragged | Paged, layout: Sequence[Tensor]) -> Tensor:
    if isinstance(batch, Paged):
        raise ValueError(f"a segment's result is {rows!r}, but cannot have the rows of pages")
    shape = [constant(batch.values).shape[0], *rows.shape[1:]]
    names, types = _tensor.operands(layout).split(" : ")
    sizes = f" sizes({dynamic})" if (dynamic := current().dynamic(shape)) else ""
    return _tensor.emit(
        f"braid.ragged.to_{_kind(layout)} {ragged}, {names}{sizes} "
        f": {_ragged_type(rows.shape, rows.dtype)}, {types} ->",
        shape,
        rows.dtype,
    )


def _find_rows(result: Tensor, lengths: Sequence[Extent]) -> tuple[int, int] | None:
    """The batch whose length one axis of `result` has, and that axis."""
    axes = [axis for axis, size in enumerate(result.shape) if varies(size)]
    if not axes:
        return None
    if len(axes) > 1 or result.shape[axes[0]] not in lengths:
        raise ValueError(
            f"a segment's result is {result!r}, but only one size may vary, "
            "and it must be the length of an argument's segment"
        )
    return lengths.index(result.shape[axes[0]]), axes[0]


def map_segments(
    batches: Sequence[tuple[str, Ragged | Paged, int]],
    body: Callable[[list[Tensor]], Sequence[Any]],
) -> list[Segments | Tensor]:
    """Traces `body` on one segment of each batch, whose rows stand for the given axis."""
    trace = current()
    if _scope().segment is not None:
        raise ValueError("a function of one segment cannot have ragged values of its own")
    layouts = [_layout(name, batch) for name, batch, _ in batches]
    cuts = [_cut(batch, layout) for (_, batch, _), layout in zip(batches, layouts, strict=True)]
    count = layouts[0][0].shape[0] - 1 if len(layouts[0]) == 1 else layouts[0][-1].shape[0]

    with trace.nested() as scope:
        number = trace.fresh()
        scope.segment, scope.count = _sizes.of(_sizes.Symbol("segment", lambda: number)), count
        slices: list[Tensor] = []
        shared: dict[tuple[str, ...], Size] = {}
        for i, ((name, batch, _), layout) in enumerate(zip(batches, layouts, strict=True)):
            own = _tensor.symbol_for(f"len({name})", lambda i=i: slices[i], 0)  # type: ignore[misc]
            length = shared.setdefault(tuple(x._name for x in layout), own)
            scope.lengths |= _sizes.symbols(length)
            shape, dtype = _row(batch)
            slices.append(Tensor(trace.fresh(), (length, *shape), dtype))
        moved = [
            _views.move_axis(x, 0, axis) for x, (*_, axis) in zip(slices, batches, strict=True)
        ]
        results = [constant(x) for x in body(moved)]
        found = [_find_rows(x, [part.shape[0] for part in slices]) for x in results]
        results = [
            _views.move_axis(x, rows[1], 0) if rows else x
            for x, rows in zip(results, found, strict=True)
        ]
        scope.body.append(f"braid.yield {_tensor.operands(results)}")

    names = [trace.fresh() for _ in results]
    # The type of a stack leaves the number of segments open, even where it is known.
    number_of_segments = _sizes.of(_sizes.Symbol("segments", lambda: trace.index(count)))
    stacks = [
        Tensor(name, (number_of_segments, *x.shape), x.dtype)
        for name, x in zip(names, results, strict=True)
    ]
    types = [
        _ragged_type(x.shape, x.dtype) if rows else stack._type
        for x, rows, stack in zip(results, found, stacks, strict=True)
    ]
    ins = " : ".join(", ".join(column) for column in zip(*cuts, strict=True))
    arguments = "".join(f", {x._name}: {x._type}" for x in slices)
    _scope().body.append(
        f"{', '.join(names)} = braid.ragged.map ins({ins}) {{\n"
        f"^bb0({number}: index{arguments}):\n{scope.text()}}} -> {', '.join(types)}"
    )
    return [
        Segments(_join(name, x, batches[rows[0]][1], layouts[rows[0]]), *rows)
        if rows
        else _views.retype(stack, (count, *x.shape))
        for name, x, rows, stack in zip(names, results, found, stacks, strict=True)
    ]
