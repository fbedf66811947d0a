"""Batches of sequences of different lengths, and PyTorch's jagged tensors as such."""

import sys
from dataclasses import dataclass
from typing import Any

from braid import _arrays


@dataclass(frozen=True, eq=False)
class Ragged:
    """Segment `i` is `values[offsets[i] : offsets[i + 1]]`.

    With `lengths`, it is `lengths[i]` rows from `offsets[i]`, and there is one offset for each
    length, as in a key-value cache. `typical` tells the planner which length to favour.
    """

    __module__ = "braid"

    values: Any
    offsets: Any
    lengths: Any = None
    typical: int | None = None


@dataclass(frozen=True, eq=False)
class Paged:
    """Segment `i` has `lengths[i]` rows, in the pages that `table[i]` lists, as in vLLM.

    `pages` is [pages, rows, ...]. With `starts`, the table is a vector, as in FlashInfer, and the
    segment's entries begin at `starts[i]`.
    """

    __module__ = "braid"

    pages: Any
    table: Any
    lengths: Any
    starts: Any = None
    typical: int | None = None


def take_apart(batch: Ragged | Paged) -> dict[str, Any]:
    """Its arrays by their names, in the order of the op's operands: the elements come first."""
    return {name: x for name, x in vars(batch).items() if name != "typical" and x is not None}


def is_jagged(value: Any) -> bool:
    return _arrays.is_torch(value) and value.layout is sys.modules["torch"].jagged


def from_jagged(tensor: Any) -> tuple[Ragged, int]:
    """The batch with its rows first, and the axis of a segment that they stand for."""
    # Only the varying size of a jagged tensor is symbolic.
    axis = next(i for i, size in enumerate(tensor.shape[1:]) if not isinstance(size, int))
    values = tensor.values().movedim(axis, 0) if axis else tensor.values()
    return Ragged(values, tensor.offsets(), tensor.lengths()), axis


def to_jagged(values: Any, like: Any, axis: int) -> Any:
    return sys.modules["torch"].nested.nested_tensor_from_jagged(
        values.movedim(0, axis) if axis else values,
        like.offsets(),
        like.lengths(),
        jagged_dim=axis + 1,
    )
