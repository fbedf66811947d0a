"""Opens up PyTorch's fused ops into those that have a lowering."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch._decomp import get_decompositions
from torch.nn import functional

Tensor: TypeAlias = torch.Tensor

aten = torch.ops.aten

# Any other op stays whole, so that PyTorch keeps its own kernel for it.
_PYTORCHS = """
    _fused_rms_norm _log_softmax _weight_norm_interface addcdiv addcmul celu dot elu glu hardsigmoid
    hardswish hardtanh leaky_relu nan_to_num new_full new_ones new_zeros ones rsub stack threshold
    tril triu zeros
"""

# How `mask_type` marks a mask of [batch, keys].
KEY_PADDING = 1


def _split_with_sizes(x: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    """PyTorch's own decomposition gives `as_strided`, which hides that these are slices."""
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [aten.slice(x, dim, start, end) for start, end in bounds]


def _split(x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    count = int((x.shape[dim] + size - 1) // size) if x.shape[dim] else 1
    return _split_with_sizes(x, [size] * (count - 1) + [x.shape[dim] - size * (count - 1)], dim)


def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    size: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    if query is key and key is value:
        parts = functional.linear(query, qkv_weight, qkv_bias).chunk(3, -1)
    else:
        parts = map(functional.linear, (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in parts)
    scores = (q @ k.mT) * (1 / math.sqrt(size // heads))
    if mask is not None:
        if mask.dim() == 2 and mask_type == KEY_PADDING:
            mask = mask[:, None, None]
        # The fused op reads any mask as booleans: all but zero hides.
        scores = scores.masked_fill(mask.to(torch.bool), -math.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, weights.mean(1) if average_weights else weights


def encoder_layer(
    x: Tensor,
    size: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    gain1: Tensor,
    shift1: Tensor,
    gain2: Tensor,
    shift2: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(y: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _multi_head_attention(y, y, y, size, heads, *weights, mask, False, False, mask_type)[
            0
        ]

    def feed_forward(y: Tensor) -> Tensor:
        activate = functional.gelu if use_gelu else functional.relu
        hidden = activate(functional.linear(y, up_weight, up_bias))
        return functional.linear(hidden, down_weight, down_bias)

    for block, gain, shift in (attend, gain1, shift1), (feed_forward, gain2, shift2):
        if norm_first:
            x = x + block(functional.layer_norm(x, [size], gain, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), [size], gain, shift, eps)
    return x.contiguous()


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    return {
        **get_decompositions([getattr(aten, x) for x in _PYTORCHS.split() if hasattr(aten, x)]),
        aten.split.Tensor: _split,
        aten.split_with_sizes.default: _split_with_sizes,
        aten.unbind.int: _unbind,
        aten._native_multi_head_attention.default: _multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: encoder_layer,
    }
