"""A transposed convolution as dense ones, with no zeros inserted between its pixels.

Before its padding is cut off, output `q * stride + phase` sums `x[pixel] * weight[tap]` wherever
`pixel * stride + tap * dilation` is that. For each phase this is a convolution over `q`, with some
of the taps in reverse. Phases that read the same pixels share one.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from braid import _dtypes, _pointwise, _products, _tensor, _trace, _views
from braid._sizes import Extent
from braid._tensor import Tensor, loops


class _Run(NamedTuple):
    """Neighbouring phases of one axis, whose taps are neighbours too."""

    phases: int
    # Those of the first phase, from the last down.
    taps: range
    # How many pixels before `q` the first of those reads, and how far apart the others do.
    back: int
    gap: int


def _find_runs(width: int, stride: int, dilation: int) -> list[_Run]:
    runs: list[_Run] = []
    common = math.gcd(stride, dilation)
    for phase in range(stride):
        found = [tap for tap in range(width) if tap * dilation % stride == phase] or [-1]
        taps = range(found[-1], max(found[0], 0) - 1, -stride // common)
        back = max(found[-1], 0) * dilation // stride
        if runs and len(runs[-1].taps) == len(taps) and (dilation == 1 or not taps):
            runs[-1] = runs[-1]._replace(phases=runs[-1].phases + 1)
        else:
            runs.append(_Run(1, taps, back, dilation // common))
    return runs


def _require_finite(weight: Tensor) -> Tensor:
    """The zeros around the input would turn an infinite weight into NaNs that it does not reach."""
    trace, dtype = _trace.current(), _dtypes.widen(weight.dtype)

    def body(element: str, _: str) -> str:
        size = _pointwise.combine("abs", dtype, _pointwise.convert(element, weight.dtype, dtype))
        finite = _pointwise.combine("lt", dtype, size, trace.scalar(math.inf, dtype))
        trace.require(finite, "a weight of a transposed convolution is not finite")
        return element

    inputs = [(weight, loops(weight.ndim))]
    return _tensor.generic(inputs, _tensor.empty(weight.shape, weight.dtype), body)


def _convolve(
    x: Tensor, weight: Tensor, runs: Sequence[_Run], starts: Sequence[int], counts: Sequence[Extent]
) -> Tensor:
    """[images, q and phase for each axis, groups, filters], from the place `starts` on."""
    rank, grouped = len(runs), weight.ndim - len(runs) - 2
    pairs = [n for count, run in zip(counts, runs, strict=True) for n in (count, run.phases)]
    shape = [x.shape[0], *pairs, *weight.shape[rank + 1 :]]
    if not all(run.taps for run in runs):
        return _tensor.full(shape, 0, _dtypes.widen(x.dtype))

    low, high = [0] * (x.ndim - rank), [0] * (x.ndim - rank)
    for axis, (run, start, count) in enumerate(zip(runs, starts, counts, strict=True)):
        low.append(run.back - start)
        high.append(int(count - x.shape[axis - rank]) + (len(run.taps) - 1) * run.gap - low[-1])
        if len(run.taps) == 1:
            weight = _views.narrow(weight, 2 * axis, run.taps[0], run.phases)
            weight = weight.reshape(*weight.shape[: 2 * axis + 1], 1, *weight.shape[2 * axis + 1 :])
        else:
            taps = _pointwise.arange(len(run.taps)) * run.taps.step + run.taps.start
            table = _pointwise.arange(run.phases)[:, None] + taps
            weight = _views.take(weight, 2 * axis, [table], wrap=False)
    if max(low + high) > 0:
        weight = _require_finite(weight)
    x = _views.pad(x, low, high, 0)

    image, *places = loops(1 + 2 * rank)
    *group, own = loops(1 + grouped, 1 + 2 * rank)
    channel, *steps = loops(1 + rank, len(shape))
    window = _products.slide(places[::2], steps, [1] * rank, [run.gap for run in runs])
    filter_ = [*itertools.chain(*zip(places[1::2], steps, strict=True)), channel, *group, own]
    inputs = [(x, [image, *group, channel, *window]), (weight, filter_)]
    return _products.sum_products(inputs, shape, 1 + rank)


def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    extra: Sequence[int],
    groups: int,
) -> Tensor:
    """As in PyTorch, with `extra` for its output padding. Narrow floats give f32."""
    rank, filters = x.ndim - 2, weight.shape[1] * groups
    widths = [int(width) for width in weight.shape[2:]]
    sizes, starts, counts = [], [], []
    axes = zip(x.shape[2:], widths, stride, padding, dilation, extra, strict=True)
    for pixels, width, step, pad, gap, more in axes:
        beyond = (width - 1) * gap + more - pad
        sizes.append((pixels - 1) * step + beyond + 1 - pad)
        starts.append(pad // step)
        counts.append(pixels + beyond // step - starts[-1])

    # The channels go last, where they stay through the concatenations and slices below.
    weight = _views.permute(weight, [*range(2, 2 + rank), 0, 1])
    if groups > 1:
        inputs = x.shape[1] // groups
        x = x.reshape(x.shape[0], groups, inputs, *x.shape[2:])
        weight = weight.reshape(*widths, groups, inputs, -1).swapaxes(-2, -3)
    runs = list(map(_find_runs, widths, stride, dilation))

    def join(chosen: list[_Run]) -> Tensor:
        if (axis := len(chosen)) == rank:
            return _convolve(x, weight, chosen, starts, counts)
        return _views.concat([join([*chosen, run]) for run in runs[axis]], 2 + 2 * axis)

    whole = [count * step for count, step in zip(counts, stride, strict=True)]
    y = join([]).reshape(x.shape[0], *whole, filters)
    for axis, (size, step, pad) in enumerate(zip(sizes, stride, padding, strict=True), 1):
        y = _views.narrow(y, axis, pad % step, size)
    return _views.move_axis(y, rank + 1, 1)
