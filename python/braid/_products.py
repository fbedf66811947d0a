"""Contractions: einsum, matmul, convolution and attention."""

import math
import re
from collections.abc import Sequence

from braid import _arrays, _dtypes, _pointwise, _reductions, _sizes, _tensor, _views
from braid._pointwise import cast, combine, convert, where
from braid._sizes import Extent, Size
from braid._tensor import Tensor, Value, constant, loops
from braid._trace import current


def sum_products(
    inputs: Sequence[tuple[Tensor, Sequence[str]]], shape: Sequence[Extent], summed: int
) -> Tensor:
    """Sums the products of `inputs`. Narrow floats give f32."""
    dtype = _dtypes.widen(_dtypes.promote(*(x.dtype for x, _ in inputs)))

    def body(*elements: str) -> str:
        factors = [convert(a, x.dtype, dtype) for a, (x, _) in zip(elements, inputs, strict=False)]
        product = combine("mul", dtype, *factors) if len(factors) > 1 else factors[0]
        return combine("add", dtype, elements[-1], product)

    return _tensor.generic(inputs, _tensor.full(shape, 0, dtype), body, summed)


def contract(operands: Sequence[tuple[Tensor, Sequence[str]]], result: Sequence[str]) -> Tensor:
    """An einsum whose axes are named by any strings. A size of 1 stretches."""
    sizes: dict[str, Extent] = {}
    for x, labels in operands:
        for label, size in zip(labels, x.shape, strict=True):
            try:
                (sizes[label],) = _tensor.broadcast_shape([sizes.get(label, 1)], [size])
            except ValueError:
                listed = " and ".join(_arrays.format_shape(x.shape) for x, _ in operands)
                raise ValueError(
                    f"the shapes {listed} cannot be multiplied: {sizes[label]} is not {size}"
                ) from None
    order = list(dict.fromkeys([*result, *sizes]))
    inputs = [
        (
            x,
            [
                "0" if size == 1 and sizes[label] != 1 else f"d{order.index(label)}"
                for label, size in zip(labels, x.shape, strict=True)
            ],
        )
        for x, labels in operands
    ]
    return sum_products(inputs, [sizes[label] for label in result], len(order) - len(result))


def _batch_labels(count: int) -> list[str]:
    return [f"batch{i}" for i in range(count, 0, -1)]


def einsum(equation: str, *operands: Value) -> Tensor:
    """As in NumPy, for one or two operands and with an explicit result: "mk,kn->mn"."""
    tensors = [constant(x) for x in operands]
    term = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
    match = re.fullmatch(rf"({term}(?:,{term})?)->({term})", equation.replace(" ", ""))
    if not match or match[1].count(",") + 1 != len(tensors):
        raise ValueError(
            f"cannot read {equation!r} for {len(tensors)} operands; "
            "write one or two terms and the result, as in 'mk,kn->mn'"
        )

    def expand(text: str, batch: int) -> list[str]:
        before, dots, after = text.partition("...")
        return [*before, *_batch_labels(batch if dots else 0), *after]

    labelled = []
    for x, text in zip(tensors, match[1].split(","), strict=True):
        labelled.append((x, expand(text, x.ndim - len(text) + 3)))
        if len(labelled[-1][1]) != x.ndim:
            raise ValueError(f"the term '{text}' does not fit {x!r}")
    known = {label for _, labels in labelled for label in labels}
    result = expand(match[2], sum(len(label) > 1 for label in known))
    if not known.issuperset(result) or len(set(result)) != len(result):
        raise ValueError(f"the result of {equation!r} must name distinct axes of the operands")
    return cast(contract(labelled, result), _pointwise.common_dtype(tensors))


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matmul, before narrow floats are rounded."""
    if not a.ndim or not b.ndim:
        raise ValueError(f"cannot multiply {a!r} and {b!r} as matrices")
    rows, columns = ["m"] * (a.ndim > 1), ["n"] * (b.ndim > 1)
    if _tensor.agree(a.shape[-1], b.shape[-1 - len(columns)]) is None or (
        (a.shape[-1] == 1) != (b.shape[-1 - len(columns)] == 1)
    ):
        raise ValueError(f"cannot multiply {a!r} and {b!r}: their inner sizes differ")
    return contract(
        [
            (a, [*_batch_labels(a.ndim - 2), *rows, "k"]),
            (b, [*_batch_labels(b.ndim - 2), "k", *columns]),
        ],
        [*_batch_labels(max(a.ndim, b.ndim) - 2), *rows, *columns],
    )


def matmul(a: Value, b: Value) -> Tensor:
    return cast(multiply(constant(a), constant(b)), _pointwise.common_dtype([a, b]))


def linear(x: Tensor, weight: Tensor, bias: Value) -> Tensor:
    """`x @ weight + bias`, rounded once."""
    y = multiply(x, weight)
    return cast(y if bias is None else y + bias, _pointwise.common_dtype([x, weight]))


def windows(
    sizes: Sequence[Extent],
    window: Sequence[Extent],
    stride: Sequence[int],
    dilation: Sequence[int],
) -> list[Extent]:
    """How often a window fits into each of `sizes`."""
    return [
        (size - (width - 1) * gap - 1) // step + 1
        for size, width, step, gap in zip(sizes, window, stride, dilation, strict=True)
    ]


def slide(
    places: Sequence[str], taps: Sequence[str], stride: Sequence[int], dilation: Sequence[int]
) -> list[str]:
    return [
        f"{place} * {step} + {tap} * {gap}"
        for place, tap, step, gap in zip(places, taps, stride, dilation, strict=True)
    ]


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Value,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """PyTorch's convolution in any number of dimensions."""
    dtype, spatial = _pointwise.common_dtype([x, weight]), x.ndim - 2
    x = _views.pad(x, [0, 0, *padding], [0, 0, *padding], 0)
    sizes = windows(x.shape[2:], weight.shape[2:], stride, dilation)
    if any(isinstance(size, int) and size < 1 for size in sizes):
        raise ValueError(f"the filter {weight!r} is larger than the padded input {x!r}")
    images, filters = x.shape[0], weight.shape[0]
    group = ["d1"] * (groups > 1)
    if group:
        x = x.reshape(images, groups, weight.shape[1], *x.shape[2:])
        weight = weight.reshape(groups, filters // groups, *weight.shape[1:])
    shape = [images, *weight.shape[: 1 + len(group)], *sizes]
    own, *places = loops(1 + spatial, 1 + len(group))
    channel, *taps = loops(1 + spatial, len(shape))
    inputs = [
        (x, ["d0", *group, channel, *slide(places, taps, stride, dilation)]),
        (weight, [*group, own, channel, *taps]),
    ]
    y = sum_products(inputs, shape, 1 + spatial).reshape(images, filters, *sizes)
    return cast(y if bias is None else y + constant(bias).reshape(-1, *[1] * spatial), dtype)


def conv2d(
    x: Value,
    weight: Value,
    bias: Value = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """As in PyTorch: `x` is [images, channels, height, width]."""
    x, weight = constant(x), constant(weight)
    steps, pads, gaps = ([n] * 2 if isinstance(n, int) else n for n in (stride, padding, dilation))
    if min(*steps, *gaps, groups) < 1 or min(pads) < 0:
        raise ValueError("stride, dilation and groups must be positive, and padding not negative")
    if (
        x.ndim != 4
        or weight.ndim != 4
        or _tensor.agree(x.shape[1], groups * weight.shape[1]) is None
    ):
        raise ValueError(f"weight is {weight!r}, which does not fit x, {x!r}, in {groups} groups")
    return convolve(x, weight, bias, steps, pads, gaps, groups)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    past: "Extent | None",
    scale: float | None,
) -> Tensor:
    """Attention on [..., heads, length, size]. With `past`, query i sees the keys to i + past."""
    if q.ndim > 2 and k.ndim > 2:
        k, v = (_repeat_heads(x, q.shape[-3]) if x.ndim > 2 else x for x in (k, v))
    if scale is None and isinstance(q.shape[-1], int):
        scale = 1 / math.sqrt(max(q.shape[-1], 1))
    scores = multiply(q, k.mT)
    if scale is None:
        scores = scores * _pointwise.apply("rsqrt", cast(q.shape[-1], scores.dtype))
    elif scale != 1:
        scores = scores * scale
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype == "bool" else scores + mask
    if past is not None:
        rows, columns = _pointwise.arange(q.shape[-2]), _pointwise.arange(k.shape[-2])
        scores = where(columns <= (rows + past)[:, None], scores, -math.inf)
    return matmul(_reductions.normalize_exponentials(scores, -1, v.dtype, zero_masked_rows=True), v)


def _repeat_heads(x: Tensor, heads: Extent) -> Tensor:
    *batch, own, length, size = x.shape
    if own in (1, heads) or heads == 1:
        return x
    problem = f"q has {heads} heads, which is no multiple of the {own} of k and v"
    group = _sizes.floor_divide(heads, own, is_count=True) if own != 0 else 0
    if isinstance(left := heads - group * own, Size):
        current().require_within(left, 0, 1, problem)
    elif left:
        raise ValueError(problem)
    copies = _views.broadcast(x[..., None, :, :], [*batch, own, group, length, size])
    return copies.reshape(*batch, heads, length, size)
