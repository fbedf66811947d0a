"""ATen's ops in the expression layer.

Each function takes the type of its result, as PyTorch traced it, and then the op's arguments. For
an op with several results it gives the first, and the op is taken only if no other is used.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from braid import _dtypes, _pointwise, _products, _reductions, _tensor, _trace, _views
from braid._pointwise import apply, cast, where, widened
from braid._sizes import Extent, Size
from braid._tensor import Tensor, Value, loops, normalize_axis


class Unsupported(Exception):
    """This use of an op stays with PyTorch."""


class Type(NamedTuple):
    shape: tuple[Extent, ...]
    dtype: str


Lowering = TypeVar("Lowering", bound=Callable[..., Tensor])

# By the name of an op, or of one of its overloads.
LOWERINGS: dict[str, Callable[..., Tensor]] = {}
# The ops that make a part of a graph worth compiling.
PRODUCTS: set[str] = set()


def lowers(names: str, product: bool = False) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names.split(), function))
        PRODUCTS.update(names.split() if product else ())
        return function

    return register


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def _require_fit(dtype: str, *values: Value) -> None:
    """Where PyTorch stores a number as `dtype`, one that overflows is an error, which it raises.

    The expression layer refuses integers that do not fit, but rounds floats to infinity.
    """
    if not _dtypes.is_float(dtype):
        return
    largest = torch.finfo(getattr(torch, dtype)).max
    for value in values:
        problem = f"{value} does not fit in {dtype}"
        if isinstance(value, Size) and dtype == "float16":
            _trace.current().require_within(value, -int(largest), int(largest) + 1, problem)
        elif isinstance(value, int | float):
            require(not largest < abs(value) < math.inf, problem)


# Elementwise ops


def _operands(dtype: str, *values: Value) -> list[Value]:
    """As in PyTorch, tensors take the result's dtype, but those of rank 0 count as numbers."""
    return [
        cast(x, dtype if x.ndim else _dtypes.widen(dtype)) if isinstance(x, Tensor) else x
        for x in values
    ]


def _elementwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda out, *values: function(*_operands(out.dtype, *values))


def _primitive(op: str) -> Callable[..., Tensor]:
    return _elementwise(lambda *values: apply(op, *values))


def _stand_in(value: Value) -> Any:
    """Something that PyTorch promotes as it does `value`."""
    if isinstance(value, Tensor):
        return torch.empty([0] * value.ndim, dtype=getattr(torch, value.dtype), device="meta")
    return 0 if isinstance(value, Size) else value


def _comparison(op: str) -> Callable[..., Tensor]:
    def lower(_: Type, *values: Value) -> Tensor:
        # The result does not tell in which dtype to compare, and the default dtype has a say.
        dtype = _dtypes.name_of(torch.result_type(*map(_stand_in, values)))
        return apply(op, *(cast(x, dtype) if isinstance(x, Tensor) else x for x in values))

    return lower


def _logical(op: str) -> Callable[..., Tensor]:
    return lambda _, a, b: apply(op, cast(a, "bool"), cast(b, "bool"))


for _name in "mul abs exp log sqrt rsqrt tanh erf sin cos div.Tensor div.Scalar".split():  # noqa: SIM905
    LOWERINGS[_name] = _primitive(_name.partition(".")[0])
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    LOWERINGS[_name] = _comparison(_name)
for _name in ("and", "or", "xor"):
    LOWERINGS[f"bitwise_{_name}"] = _primitive(_name)
    LOWERINGS[f"logical_{_name}"] = _logical(_name)
LOWERINGS.update(
    true_divide=_primitive("div"),
    maximum=_primitive("max"),
    minimum=_primitive("min"),
    neg=_elementwise(Tensor.__neg__),
    bitwise_not=_elementwise(Tensor.__invert__),
    logical_not=_elementwise(Tensor.__invert__),
    reciprocal=_elementwise(lambda x: 1 / x),
    relu=_elementwise(_pointwise.relu),
    sigmoid=_elementwise(_pointwise.sigmoid),
    silu=_elementwise(_pointwise.silu),
)


@lowers("add")
def _add(out: Type, a: Value, b: Value, alpha: Value = 1, op: str = "add") -> Tensor:
    _require_fit(out.dtype, alpha)
    a, b = _operands(out.dtype, a, b)
    if alpha != 1:
        b = (cast(b, _dtypes.widen(b.dtype)) if isinstance(b, Tensor) else b) * alpha
    return apply(op, a, b)


@lowers("sub")
def _sub(out: Type, a: Value, b: Value, alpha: Value = 1) -> Tensor:
    return _add(out, a, b, alpha, "sub")


@lowers("pow.Tensor_Scalar")
def _pow(out: Type, x: Tensor, exponent: Value) -> Tensor:
    require(_dtypes.is_float(out.dtype), "it is on integers")
    return _pointwise.power(cast(x, out.dtype), exponent)


@lowers("gelu")
def _gelu(_: Type, x: Tensor, approximate: str = "none") -> Tensor:
    return _pointwise.gelu(x, approximate == "tanh")


@lowers("clamp clamp_min")
def _clamp(out: Type, x: Tensor, min: Value = None, max: Value = None) -> Tensor:
    _require_fit(out.dtype, min, max)
    x, low, high = _operands(out.dtype, x, min, max)
    x = x if low is None else apply("max", x, low)
    return x if high is None else apply("min", x, high)


LOWERINGS["clamp_max"] = lambda out, x, max: _clamp(out, x, None, max)


@lowers("masked_fill")
def _masked_fill(out: Type, x: Tensor, mask: Tensor, value: Value) -> Tensor:
    _require_fit(out.dtype, value)
    return where(mask, cast(value, out.dtype), x)


@lowers("where.self")
def _where(out: Type, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return where(condition, cast(a, out.dtype), cast(b, out.dtype))


# Copies and new tensors. The result's dtype and strides are applied by the caller.


@lowers("alias clone detach _to_copy lift_fresh_copy convert_element_type")
def _same(_: Type, x: Tensor, *_others: Any, **_options: Any) -> Tensor:
    return x


@lowers("copy")
def _copy(out: Type, _: Tensor, source: Tensor, _non_blocking: bool = False) -> Tensor:
    return _views.broadcast(source, out.shape)


@lowers("full full_like fill.Scalar")
def _full(out: Type, _: Any, value: Value, **_options: Any) -> Tensor:
    _require_fit(out.dtype, value)
    return _tensor.full(out.shape, value, out.dtype)


@lowers("scalar_tensor")
def _scalar(out: Type, value: Value, **_options: Any) -> Tensor:
    return _tensor.full(out.shape, value, out.dtype)


LOWERINGS["zeros_like"] = lambda out, *_, **__: _scalar(out, 0)
LOWERINGS["ones_like"] = lambda out, *_, **__: _scalar(out, 1)


@lowers("arange")
def _arange(out: Type, *bounds: Value, **_options: Any) -> Tensor:
    require(not any(isinstance(x, float) for x in bounds), "its bounds are floats")
    numbers = _pointwise.arange(out.shape[0])
    numbers = numbers * bounds[2] if bounds[2:] not in ((), (1,)) else numbers
    return numbers + bounds[0] if len(bounds) > 1 and bounds[0] != 0 else numbers


# Views and gathers


@lowers("view.default _unsafe_view _reshape_alias squeeze unsqueeze")
def _reshape(out: Type, x: Tensor, *_: Any) -> Tensor:
    return x.reshape(out.shape)


LOWERINGS["t"] = lambda _, x: x.T
LOWERINGS["transpose"] = lambda _, x, first, second: x.swapaxes(first, second)
LOWERINGS["permute"] = lambda _, x, order: _views.permute(x, order)
LOWERINGS["expand"] = lambda out, x, *_, **__: _views.broadcast(x, out.shape)


@lowers("slice.Tensor")
def _slice(
    out: Type, x: Tensor, dim: int = 0, start: Value = None, _end: Value = None, step: int = 1
) -> Tensor:
    require(isinstance(step, int), "its step is dynamic")
    axis = normalize_axis(dim, x.ndim)
    start = 0 if start is None else _views.clamp_bound(start, x.shape[axis])
    return _views.narrow(x, axis, start, out.shape[axis], step)


@lowers("select.int")
def _select(_: Type, x: Tensor, dim: int, index: Extent) -> Tensor:
    return _views.select(x, normalize_axis(dim, x.ndim), index)


@lowers("cat")
def _cat(out: Type, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    # PyTorch lets an empty vector join tensors of any rank.
    return _views.concat([cast(x, out.dtype) for x in tensors if x.shape != (0,)], dim)


@lowers("constant_pad_nd")
def _pad(_: Type, x: Tensor, widths: Sequence[Extent], value: float = 0) -> Tensor:
    known = [width for width in widths if isinstance(width, int) and width >= 0]
    require(len(known) == len(widths), "a width is dynamic or negative")
    _require_fit(x.dtype, value)
    known += [0] * (2 * x.ndim - len(known))
    return _views.pad(x, known[::2][::-1], known[1::2][::-1], value)


@lowers("embedding")
def _embedding(_: Type, table: Tensor, indices: Tensor, *_for_gradients: Any) -> Tensor:
    return _views.take(table, 0, [indices], wrap=False)


@lowers("index_select")
def _index_select(_: Type, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    return _views.take(x, normalize_axis(dim, x.ndim), [indices], wrap=False)


@lowers("index.Tensor")
def _index(_: Type, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(max(given) - min(given) < len(given), "its indices are not neighbours")
    return _views.take(x, min(given), list(given.values()))


@lowers("gather")
def _gather(out: Type, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    axis = normalize_axis(dim, x.ndim)
    subscripts = [(index, loops(x.ndim)) if i == axis else i for i in range(x.ndim)]
    return _views.gather(x, out.shape, subscripts, wrap=False)


# Reductions


def _reduction(op: str) -> Callable[..., Tensor]:
    def lower(out: Type, x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
        require(x.ndim, "it reduces a scalar")
        axes = None if dim == [] else dim
        if op == "mean":
            return cast(x, out.dtype).mean(axes, keepdim)
        return _reductions.reduce(op, cast(x, out.dtype), axes, keepdim)

    return lower


for _name, _op in {
    "sum": "add",
    "mean": "mean",
    "amax": "max",
    "amin": "min",
    "any.dim": "max",
    "any.default": "max",
    "all.dim": "min",
    "all.default": "min",
}.items():
    LOWERINGS[_name] = _reduction(_op)


@lowers("var.correction")
def _var(
    _: Type, x: Tensor, dim: Any = None, correction: Value = None, keepdim: bool = False
) -> Tensor:
    wide, _dtype = widened(x)
    axes = None if dim == [] else dim
    count = cast(_reductions.count(x, axes), "float64")
    freedom = _pointwise.relu(count - (1 if correction is None else correction))
    return (_reductions.centre(wide, axes) ** 2).sum(axes, keepdim) / cast(freedom, wide.dtype)


@lowers("_softmax")
def _softmax(out: Type, x: Tensor, dim: int, _half_to_float: bool) -> Tensor:
    return _reductions.normalize_exponentials(x, dim, out.dtype, zero_masked_rows=False)


@lowers("_safe_softmax")
def _safe_softmax(out: Type, x: Tensor, dim: int, _dtype: Any = None) -> Tensor:
    scores = cast(x, out.dtype)
    return _reductions.normalize_exponentials(scores, dim, out.dtype, zero_masked_rows=True)


@lowers("native_layer_norm")
def _layer_norm(
    _: Type, x: Tensor, shape: Sequence[Extent], weight: Value, bias: Value, eps: float
) -> Tensor:
    return _reductions.layer_norm(x, weight, bias, eps, range(-len(shape), 0))


@lowers("native_group_norm")
def _group_norm(
    _: Type,
    x: Tensor,
    weight: Value,
    bias: Value,
    images: Extent,
    channels: Extent,
    _pixels: Extent,
    groups: int,
    eps: float,
) -> Tensor:
    y = widened(x)[0].reshape(images, groups, channels // groups, *x.shape[2:])
    y = _reductions.layer_norm(y, eps=eps, axis=range(2, y.ndim)).reshape(x.shape)
    each = [-1] + [1] * (x.ndim - 2)
    y = y if weight is None else y * weight.reshape(each)
    return y if bias is None else y + bias.reshape(each)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(
    _: Type,
    x: Tensor,
    weight: Value,
    bias: Value,
    mean: Tensor,
    variance: Tensor,
    _momentum: float,
    eps: float,
) -> Tensor:
    # Both vectors come from parameters alone, so they are computed once.
    scale = apply("rsqrt", widened(variance)[0] + eps)
    scale = scale if weight is None else scale * weight
    shift = (0 if bias is None else bias) - mean * scale
    channels = [-1] + [1] * (x.ndim - 2)
    return x * scale.reshape(channels) + shift.reshape(channels)


def _pair(values: Sequence[int], otherwise: Sequence[int] = ()) -> list[int]:
    values = list(values or otherwise)
    require(all(isinstance(x, int) for x in values), "its window is dynamic")
    return values * (2 // len(values))


def _pool(
    op: str,
    out: Type,
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    x, _ = widened(x)
    window, stride = _pair(window), _pair(stride, window)
    start, whole = _reductions.identity(op, x.dtype), [0] * (x.ndim - 2)
    x = _views.pad(x, whole + _pair(padding), whole + _pair(padding), start)
    *outer, row, column = loops(x.ndim)
    taps = loops(2, x.ndim)
    inputs = [
        (x, [*outer, *_products.slide([row, column], taps, stride, _pair(dilation))]),
        (_tensor.empty(window, x.dtype), taps),
    ]
    return _tensor.generic(
        inputs,
        _tensor.full(out.shape, start, x.dtype),
        lambda element, _, total: _pointwise.combine(op, x.dtype, total, element),
        len(taps),
    )


@lowers("max_pool2d_with_indices")
def _max_pool(
    out: Type,
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    require(not ceil_mode and _dtypes.is_float(x.dtype), "it has ceil_mode, or is on integers")
    return _pool("max", out, x, window, stride, padding, dilation)


@lowers("avg_pool2d")
def _average_pool(
    out: Type,
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Tensor:
    require(not ceil_mode and (count_include_pad or not any(padding)), "its windows differ in size")
    require(_dtypes.is_float(x.dtype), "it is on integers")
    return _pool("add", out, x, window, stride, padding, [1]) / (
        divisor or math.prod(_pair(window))
    )


# Products


@lowers("mm.default bmm.default mv.default", product=True)
def _matmul(_: Type, a: Tensor, b: Tensor) -> Tensor:
    require(_dtypes.is_float(a.dtype), "it is on integers")
    return a @ b


@lowers("addmm.default baddbmm.default addmv.default", product=True)
def _addmm(
    _: Type, bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1
) -> Tensor:
    require(_dtypes.is_float(a.dtype), "it is on integers")
    # A factor of zero hides its term's NaNs. For `alpha`, that depends on PyTorch's kernel.
    require(not isinstance(alpha, Size) and not isinstance(beta, Size), "a factor is dynamic")
    require(alpha != 0, "its product does not count")
    y = _products.multiply(a, b)
    y = y if alpha == 1 else y * alpha
    return y if beta == 0 else y + (bias if beta == 1 else widened(bias)[0] * beta)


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
    _output_padding: list[int],
    groups: int,
) -> Tensor:
    require(not transposed and _dtypes.is_float(x.dtype), "it is transposed, or on integers")
    require(
        all(isinstance(n, int) for n in (*stride, *padding, *dilation, groups)), "it is dynamic"
    )
    stride, padding, dilation = (n * ((x.ndim - 2) // len(n)) for n in (stride, padding, dilation))
    return _products.convolve(x, weight, bias, stride, padding, dilation, groups)


@lowers("_scaled_dot_product_flash_attention_for_cpu", product=True)
def _attention(
    _: Type,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    require(dropout == 0, "it has dropout")
    return _products.attend(q, k, v, attn_mask, 0 if causal else None, scale)


@lowers("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention", product=True)
def _biased_attention(
    out: Type,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    _log_sum_exp: bool,
    dropout: float = 0,
    causal: bool = False,
    _debug_mask: bool = False,
    scale: float | None = None,
) -> Tensor:
    return _attention(out, q, k, v, dropout, causal, bias, scale)


@lowers("_scaled_dot_product_flash_attention.default", product=True)
def _flash_attention(
    out: Type,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    causal: bool = False,
    _debug_mask: bool = False,
    scale: float | None = None,
) -> Tensor:
    require(not causal or q.shape[-2] == k.shape[-2], "its causal mask is not square")
    return _attention(out, q, k, v, dropout, causal, None, scale)
