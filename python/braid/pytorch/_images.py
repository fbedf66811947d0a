"""The lowerings of ops that read windows of images, in any number of dimensions."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, TypeAlias

from braid import _dtypes, _pointwise, _products, _reductions, _sizes, _tensor, _views
from braid._pointwise import apply, arange, cast, where, widened
from braid._sizes import Extent
from braid._tensor import Tensor, loops
from braid.pytorch._lowerings import LOWERINGS, Type, clamp, lowers, require
from braid.pytorch._transposed import convolve_transposed

# The scale factor of each axis, unless the sizes were given.
_Factors: TypeAlias = Sequence[float | None] | None

# For one axis, the pixels that each output reads and their weights.
_Taps: TypeAlias = list[tuple[Tensor, Tensor]]

# With fewer channels than this, vectors are better along the pixels.
_FEWEST_CHANNELS = 8
# The slope of PyTorch's cubic kernel at a distance of one pixel.
_CUBIC_SLOPE = -0.75


def _each(values: Sequence[int], count: int) -> list[int]:
    """PyTorch lets one number stand for all axes."""
    require(all(isinstance(x, int) for x in values), "its window is dynamic")
    return list(values) * (count // len(values))


def _require_floats(x: Tensor) -> None:
    require(_dtypes.is_float(x.dtype), "it is on integers")


def _with_channels_last(x: Tensor, rank: int, gather: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Calls `gather` with an image of `rank` axes of pixels, and the number of the first.

    The compiler keeps the layout of what is gathered from. With the channels last it loads whole
    vectors, and the two transposes fold into the convolutions on either side.
    """
    first = x.ndim - rank
    if isinstance(channels := x.shape[first - 1], int) and channels < _FEWEST_CHANNELS:
        return gather(x, first)
    y = gather(_views.move_axis(x, first - 1, x.ndim - 1), first - 1)
    return _views.move_axis(y, x.ndim - 1, first - 1)


def _along(vector: Tensor, axis: int, ndim: int) -> Tensor:
    """`vector`, or a table, with the axes that it needs to broadcast from `axis` on."""
    return vector.reshape(*vector.shape, *[1] * (ndim - axis - vector.ndim))


def _pick(x: Tensor, pixels: Sequence[Tensor]) -> Tensor:
    """Indexes each of the last axes with a vector."""
    indices = [_along(index, axis, len(pixels)) for axis, index in enumerate(pixels)]
    return _with_channels_last(x, len(pixels), lambda y, i: _views.take(y, i, indices, wrap=False))


# Convolutions


@lowers("convolution", product=True)
def _convolution(
    _: Type,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Tensor:
    _require_floats(x)
    require(isinstance(groups, int), "its groups are dynamic")
    stride, padding, dilation = (_each(n, x.ndim - 2) for n in (stride, padding, dilation))
    if not transposed:
        return _products.convolve(x, weight, bias, stride, padding, dilation, groups)
    require(all(isinstance(n, int) for n in weight.shape[2:]), "its window is dynamic")
    extra = _each(output_padding, x.ndim - 2)
    y = convolve_transposed(x, weight, stride, padding, dilation, extra, groups)
    return y if bias is None else y + bias.reshape(-1, *[1] * (x.ndim - 2))


# Pooling


def _pool(
    op: str,
    out: Type,
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> Tensor:
    _require_floats(x)
    x, rank = widened(x)[0], len(window)
    # With `ceil_mode` the last window can end past the padding, but by less than a step.
    beyond = [pad + (step - 1) * ceil_mode for pad, step in zip(padding, stride, strict=True)]
    start, whole = _reductions.identity(op, x.dtype), [0] * (x.ndim - rank)
    x = _views.pad(x, [*whole, *padding], whole + beyond, start)
    axes, taps = loops(x.ndim), loops(rank, x.ndim)
    inputs = [
        (x, [*axes[:-rank], *_products.slide(axes[-rank:], taps, stride, dilation)]),
        (_tensor.empty(window, x.dtype), taps),
    ]
    return _tensor.generic(
        inputs,
        _tensor.full(out.shape, start, x.dtype),
        lambda element, _, total: _pointwise.combine(op, x.dtype, total, element),
        rank,
    )


def _max_pool(rank: int) -> Callable[..., Tensor]:
    def lower(
        out: Type,
        x: Tensor,
        window: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        dilation: Sequence[int] = (1,),
        ceil_mode: bool = False,
    ) -> Tensor:
        geometry = window, stride or window, padding, dilation
        window, stride, padding, dilation = (_each(n, rank) for n in geometry)
        return _pool("max", out, x, window, stride, padding, dilation, ceil_mode)

    return lower


def _divide(sums: Tensor, counts: Sequence[Tensor]) -> Tensor:
    """Divides by the product of one count for each of the last axes."""
    total, *others = counts
    for count in others:
        total = total[..., None] * count
    return sums / cast(total, sums.dtype)


def _average_pool(rank: int) -> Callable[..., Tensor]:
    def lower(
        out: Type,
        x: Tensor,
        window: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor: int | None = None,
    ) -> Tensor:
        window, stride, padding = (_each(n, rank) for n in (window, stride or window, padding))
        sums = _pool("add", out, x, window, stride, padding, [1] * rank, ceil_mode)
        if divisor is not None or not (ceil_mode or (any(padding) and not count_include_pad)):
            return sums / (math.prod(window) if divisor is None else divisor)

        def count(outputs: Extent, inputs: Extent, width: int, step: int, pad: int) -> Tensor:
            start, counted = arange(outputs) * step - pad, pad * count_include_pad
            return apply("min", start + width, inputs + counted) - apply("max", start, -counted)

        axes = out.shape[-rank:], x.shape[-rank:], window, stride, padding
        return _divide(sums, list(map(count, *axes)))

    return lower


def _adaptive_pool(op: str) -> Callable[..., Tensor]:
    def lower(out: Type, x: Tensor, sizes: Sequence[Extent]) -> Tensor:
        _require_floats(x)
        require(0 not in out.shape + x.shape, "it is empty")
        rank = len(sizes)
        axes = list(zip(out.shape[-rank:], x.shape[-rank:], strict=True))
        widths = [n // m for m, n in axes if isinstance(n + m, int) and n // m * m == n]
        if len(widths) == rank:
            window = [int(width) for width in widths]
            y = _pool(op, out, x, window, window, [0] * rank, [1] * rank, ceil_mode=False)
            return y / math.prod(window) if op == "add" else y

        starts = [apply("floordiv", arange(m) * n, m) for m, n in axes]
        ends = [apply("floordiv", arange(m) * n + (n + m - 1), m) for m, n in axes]

        def gather(y: Tensor, first: int) -> Tensor:
            for axis, ((m, n), start, end) in enumerate(
                zip(axes, starts, ends, strict=True), first
            ):
                pixels = start[:, None] + arange((n + 2 * m - 2) // m)
                y = widened(_views.take(y, axis, [clamp(pixels, n)], wrap=False))[0]
                inside = _along(pixels < end[:, None], axis, y.ndim)
                y = where(inside, y, _reductions.identity(op, y.dtype))
                y = _reductions.reduce(op, y, axis + 1, keepdims=False)
            return y

        y = _with_channels_last(x, rank, gather)
        return _divide(y, list(map(operator.sub, ends, starts))) if op == "add" else y

    return lower


for _rank in 2, 3:
    LOWERINGS[f"max_pool{_rank}d_with_indices"] = _max_pool(_rank)
    LOWERINGS[f"avg_pool{_rank}d"] = _average_pool(_rank)
    LOWERINGS[f"adaptive_max_pool{_rank}d"] = _adaptive_pool("max")
    LOWERINGS[f"_adaptive_avg_pool{_rank}d"] = _adaptive_pool("add")


# Resizing. Positions are rounded as in PyTorch's kernels, since that decides between two pixels.


def _step(outputs: Extent, inputs: Extent, factor: float | None, dtype: str) -> Tensor:
    """How far the source moves from one output to the next."""
    if factor is None:
        return cast(inputs, dtype) / cast(outputs, dtype)
    # Some of PyTorch's kernels ignore the factor if it keeps or doubles a size, and others do not.
    require(
        factor.is_integer() or (isinstance(outputs, int) and outputs not in (inputs, 2 * inputs)),
        "PyTorch's result for this factor depends on the size and layout",
    )
    return cast(1 / factor, dtype)


def _nearest(shift: float) -> Callable[..., Tensor]:
    def lower(out: Type, x: Tensor, _: Any, factors: _Factors) -> Tensor:
        require(x.dtype != "float64", "the precision of PyTorch's positions depends on the layout")

        def pixels(outputs: Extent, inputs: Extent, factor: float | None) -> Tensor:
            step = _step(outputs, inputs, factor, "float32")
            return clamp(cast((cast(arange(outputs), "float32") + shift) * step, "int64"), inputs)

        return _pick(x, list(map(pixels, out.shape[2:], x.shape[2:], factors or repeat(None))))

    return lower


def _linear_taps(source: Tensor, outputs: Extent, inputs: Extent) -> _Taps:
    source = _pointwise.relu(source)
    left = clamp(cast(source, "int64"), inputs)
    share = apply("min", source - cast(left, source.dtype), 1)
    # An axis that keeps its size reads no neighbour, which could be infinite.
    apart = _sizes.least(_sizes.most(outputs - inputs, inputs - outputs), 1)
    return [(left, 1 - share), (clamp(left + apart, inputs), share)]


def _cubic_taps(source: Tensor, _: Extent, inputs: Extent) -> _Taps:
    left = apply("min", cast(apply("floor", source), "int64"), inputs - 1)
    share, a = apply("min", source - cast(left, source.dtype), 1), _CUBIC_SLOPE
    near = [((a + 2) * x - (a + 3)) * x * x + 1 for x in (share, 1 - share)]
    far = [((a * x - 5 * a) * x + 8 * a) * x - 4 * a for x in (share + 1, 2 - share)]
    return [(clamp(left + i, inputs), x) for i, x in enumerate((far[0], *near, far[1]), -1)]


def _interpolate(around: Callable[[Tensor, Extent, Extent], _Taps]) -> Callable[..., Tensor]:
    def lower(out: Type, x: Tensor, _: Any, align_corners: bool, factors: _Factors) -> Tensor:
        _require_floats(x)
        dtype = _dtypes.widen(x.dtype)

        def taps(outputs: Extent, inputs: Extent, factor: float | None) -> _Taps:
            place = cast(arange(outputs), dtype)
            if align_corners:
                source = place * _step(_sizes.most(outputs - 1, 1), inputs - 1, None, dtype)
            else:
                source = (place + 0.5) * _step(outputs, inputs, factor, dtype) - 0.5
            return around(source, outputs, inputs)

        def gather(y: Tensor, first: int) -> Tensor:
            axes = map(taps, out.shape[2:], x.shape[2:], factors or repeat(None))
            for axis, own in reversed(list(enumerate(axes, first))):
                terms = [
                    _views.take(y, axis, [pixels], wrap=False) * _along(weight, axis, y.ndim)
                    for pixels, weight in own
                ]
                y = functools.reduce(operator.add, terms)
            return y

        return _with_channels_last(x, x.ndim - 2, gather)

    return lower


for _rank, _name in enumerate(("linear", "bilinear", "trilinear"), 1):
    LOWERINGS[f"upsample_nearest{_rank}d.vec"] = _nearest(0)
    LOWERINGS[f"_upsample_nearest_exact{_rank}d.vec"] = _nearest(0.5)
    LOWERINGS[f"upsample_{_name}{_rank}d.vec"] = _interpolate(_linear_taps)
LOWERINGS["upsample_bicubic2d.vec"] = _interpolate(_cubic_taps)


# Shuffles


@lowers("pixel_shuffle")
def _pixel_shuffle(out: Type, x: Tensor, factor: Extent) -> Tensor:
    x = x.reshape(*out.shape[:-2], factor, factor, *x.shape[-2:])
    return _views.permute(x, [*range(x.ndim - 4), -2, -4, -1, -3]).reshape(out.shape)


@lowers("pixel_unshuffle")
def _pixel_unshuffle(out: Type, x: Tensor, factor: Extent) -> Tensor:
    x = x.reshape(*x.shape[:-2], out.shape[-2], factor, out.shape[-1], factor)
    return _views.permute(x, [*range(x.ndim - 4), -3, -1, -4, -2]).reshape(out.shape)


@lowers("channel_shuffle")
def _channel_shuffle(out: Type, x: Tensor, groups: Extent) -> Tensor:
    x = x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    return x.swapaxes(1, 2).reshape(out.shape)


# Padding with an image's own pixels


def _reflect(pixel: Tensor, size: Extent) -> Tensor:
    return (size - 1) - abs((size - 1) - abs(pixel))


def _extend(inside: Callable[[Tensor, Extent], Tensor]) -> Callable[..., Tensor]:
    def lower(out: Type, x: Tensor, widths: Sequence[Extent]) -> Tensor:
        rank = len(widths) // 2
        axes = zip(out.shape[-rank:], x.shape[-rank:], widths[::2][::-1], strict=True)
        return _pick(x, [inside(arange(m) - low, n) for m, n, low in axes])

    return lower


for _rank in 1, 2, 3:
    LOWERINGS[f"reflection_pad{_rank}d"] = _extend(_reflect)
    LOWERINGS[f"replication_pad{_rank}d"] = _extend(clamp)
