"""The ops that choose and place rows, as in a mixture of experts or a cache."""

from collections.abc import Sequence
from typing import Any

from braid import _dtypes, _loops, _products, _reductions, _segments, _tensor, _views
from braid._pointwise import apply, arange, cast, where
from braid._ragged import Ragged
from braid._sizes import Extent
from braid._tensor import Tensor, Value, loops, normalize_axis
from braid.pytorch._lowerings import Type, lowers, require

# Each element is compared with this many others at most.
_MOST_COMPARISONS = 512
# What one pass for the next largest element costs, in comparisons.
_PASS_COST = 16


def _rank(x: Tensor, count: int, largest: bool) -> Tensor:
    """The places of the first `count` along the last axis. NaN is largest, and ties keep order."""
    size = x.shape[-1]
    own, other = x[..., None], x[..., None, :]
    a, b = (other, own) if largest else (own, other)
    ties = (a == b) | (a != a) & (b != b)
    earlier = arange(size) < arange(size)[:, None]
    ranks = ((a > b) | (a != a) & (b == b) | ties & earlier).sum(-1)
    return where(ranks[..., None, :] == arange(count)[:, None], arange(size), 0).sum(-1)


def _pick(x: Tensor, count: int, largest: bool) -> Tensor:
    """The same, by one pass for each."""
    size, op = x.shape[-1], "max" if largest else "min"
    free, places = _tensor.full(x.shape, True, "bool"), []
    for _ in range(count):
        counts = free if largest else free & (x == x)
        best = _reductions.reduce(op, where(counts, x, _reductions.identity(op, x.dtype)), -1, True)
        # Of the smallest, a NaN comes only when nothing else is left.
        late = where(x != x, 0 if largest else size, where(x == best, 0, 2 * size))
        place = _reductions.reduce("min", where(free, arange(size) + late, 3 * size), -1, True)
        places.append(where(place < size, place, place - size))
        free = free & (arange(size) != places[-1])
    return _views.concat(places, -1)


def _take_along(x: Tensor, places: Tensor) -> Tensor:
    subscripts = [*range(x.ndim - 1), (places, loops(x.ndim))]
    return _views.gather(x, places.shape, subscripts, wrap=False)


@lowers("topk")
def _topk(
    _: Type, x: Tensor, count: Extent, dim: int = -1, largest: bool = True, _sorted: bool = True
) -> tuple[Tensor, Tensor]:
    # PyTorch leaves their order open, and its own is that of the C++ library's selection.
    require(x.dtype in ("float32", "float64"), "equal elements are likely")
    return _order(x, count, dim, largest)


def _order(x: Tensor, count: Extent, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    x = x.swapaxes(dim, -1)
    size = x.shape[-1] if isinstance(x.shape[-1], int) else _MOST_COMPARISONS + 1
    require(isinstance(count, int) and count, "its count is dynamic or zero")
    assert isinstance(count, int)
    require(min(size, count * _PASS_COST) <= _MOST_COMPARISONS, "it takes many of a long row")
    places = (_rank if size <= count * _PASS_COST else _pick)(x, count, largest)
    return _take_along(x, places).swapaxes(dim, -1), places.swapaxes(dim, -1)


@lowers("sort")
def _sort(
    _: Type, x: Tensor, dim: int = -1, descending: bool = False, **_stable: Any
) -> tuple[Tensor, Tensor]:
    if x.ndim != 1 or _dtypes.is_float(x.dtype):
        return _order(x, x.shape[normalize_axis(dim, x.ndim)], dim, descending)
    places = _loops.argsort(~x if descending else x)
    return _take_along(x, places), places


@lowers("histc")
def _histc(out: Type, x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    require(x.dtype in ("float32", "float64"), "it is not on wide floats")
    require(low < high and bins <= _MOST_COMPARISONS, "it has no range or many bins")
    x = x.reshape(-1)
    own = apply("min", apply("floor", (x - low) * bins / (high - low)), bins - 1)
    return ((own == cast(arange(bins), x.dtype)[:, None]) & (x >= low) & (x <= high)).sum(-1)


@lowers("index_copy")
def _index_copy(
    _: Type, x: Tensor, dim: int, index: Tensor, source: Tensor, add: bool = False
) -> Tensor:
    axis = normalize_axis(dim, x.ndim)
    require(source.ndim == x.ndim, "its source is a scalar")
    places = _loops.check_places(index.reshape(-1), x.shape[axis], wrap=False)
    return _loops.scatter(x, [places if i == axis else 0 for i in range(x.ndim)], source, axis, add)


@lowers("index_add")
def _index_add(
    out: Type, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Value = 1
) -> Tensor:
    require(_dtypes.widen(x.dtype) == x.dtype, "it sums narrow floats")
    return _index_copy(out, x, dim, index, source if alpha == 1 else source * alpha, add=True)


@lowers("index_put _unsafe_index_put")
def _index_put(
    _: Type, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    first, end = min(given), max(given) + 1
    require(end - first == len(given), "its indices are not neighbours")
    require(all(index.dtype != "uint8" for index in given.values()), "its mask is not boolean")
    values = cast(values, x.dtype)
    if len(given) == 1 and (mask := given[first]).dtype == "bool":
        require(
            values.ndim <= x.ndim - first - mask.ndim or values.shape == (1,),
            "a mask counts its values",
        )
        mask = mask.reshape(*mask.shape, *[1] * (x.ndim - first - mask.ndim))
        return where(mask, x + values if accumulate else values, x)
    listed = _tensor.broadcast_shape(*(index.shape for index in given.values()))
    starts: list[Extent | Tensor] = [0] * x.ndim
    for axis, index in given.items():
        places = _loops.check_places(index, x.shape[axis], wrap=True)
        starts[axis] = _views.broadcast(places, listed).reshape(_views.count(listed))
    before, after = x.shape[:first], x.shape[end:]
    values = _views.broadcast(values, [*before, *listed, *after])
    values = values.reshape(*before, _views.count(listed), *[1] * (len(given) - 1), *after)
    return _loops.scatter(x, starts, values, first, accumulate)


@lowers("_grouped_mm transformers::grouped_mm_fallback", product=True)
def _grouped_mm(
    _: Type, x: Tensor, weights: Tensor, offs: Tensor | None = None, bias: None = None, *_dtype: Any
) -> Tensor:
    require((x.ndim, weights.ndim) == (2, 3) and bias is None, "its groups are not runs of rows")
    assert offs is not None
    rows, groups = x.shape[0], weights.shape[0]
    typical = max(rows // groups, 1) if isinstance(rows, int) and isinstance(groups, int) else None
    batch = Ragged(x, _views.pad(offs, [1], [0], 0), typical=typical)
    (result,) = _segments.map_segments(
        [("offs", batch, 0)], lambda own: [own[0] @ weights[_segments.segment()]]
    )
    assert isinstance(result, _segments.Segments)
    return result.values


@lowers("braid::jagged_attention", product=True)
def _jagged_attention(
    _: Type,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    queries: Tensor,
    keys: Tensor,
    causal: bool,
    scale: float | None,
) -> Tensor:
    batches = [("q", Ragged(q, queries), 1), ("k", Ragged(k, keys), 1), ("v", Ragged(v, keys), 1)]
    (result,) = _segments.map_segments(
        batches,
        lambda own: [_products.attend(own[0], own[1], own[2], None, 0 if causal else None, scale)],
    )
    assert isinstance(result, _segments.Segments)
    return result.values
