"""Lets Dynamo trace `scaled_dot_product_attention` on jagged tensors on a CPU.

PyTorch's own code for that reads the lengths, so Dynamo breaks the graph before any backend sees
it. While Dynamo compiles for Braid, and only then, an op of Braid's is traced in its place.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.symbolic_convert import tls
from torch.nested._internal import ops, sdpa
from torch.nn import functional

_library = torch.library.Library("braid", "FRAGMENT")
_library.define(
    "jagged_attention(Tensor q, Tensor k, Tensor v, Tensor queries, Tensor keys, bool causal, "
    "float? scale) -> Tensor"
)


def _allocate(q: Any, _k: Any, v: Any, *_: Any) -> Any:
    return q.new_empty(*q.shape[:2], v.shape[2])


def _attend(
    q: Any, k: Any, v: Any, queries: Any, keys: Any, causal: bool, scale: float | None
) -> Any:
    """For a graph that runs in PyTorch after all. The values are [rows, heads, size]."""
    result = _allocate(q, k, v).zero_()
    for own, other in zip(*(itertools.pairwise(x.tolist()) for x in (queries, keys)), strict=True):
        parts = (x[slice(*rows)].transpose(0, 1) for x, rows in ((q, own), (k, other), (v, other)))
        result[slice(*own)] = functional.scaled_dot_product_attention(
            *parts, is_causal=causal, scale=scale, enable_gqa=True
        ).transpose(0, 1)
    return result


torch.library.register_fake("braid::jagged_attention", _allocate, lib=_library)
_library.impl("jagged_attention", _attend, "CPU")


def _is_compiling_for(backend: Callable[..., Any]) -> bool:
    compiler = getattr(
        getattr(getattr(tls, "current_tx", None), "output", None), "compiler_fn", None
    )
    while compiler is not None and compiler is not backend:
        compiler = getattr(
            compiler, "_torchdynamo_orig_backend", getattr(compiler, "compiler_fn", None)
        )
    return compiler is backend


def _is_plain(x: Any) -> bool:
    """Whether `x` is [batch, heads, ragged, size], without gaps or gradients."""
    return (
        x.layout is torch.jagged
        and x.is_cpu
        and (x.dim(), x._ragged_idx) == (4, 2)
        and x._lengths is None
        and not (x.requires_grad and torch.is_grad_enabled())
    )


def install(backend: Callable[..., Any]) -> None:
    original = ops.jagged_scaled_dot_product_attention

    def attention(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        if not (
            _is_compiling_for(backend)
            and all(map(_is_plain, (query, key, value)))
            and attn_mask is None
            and dropout_p == 0
            and key.shape[:3] == value.shape[:3]
            and (enable_gqa or query.shape[1] == key.shape[1])
            and (not is_causal or query.shape[2] == key.shape[2])
        ):
            return original(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
        query, key, value, _ = sdpa._autocast(query, key, value, None)
        sdpa._validate_sdpa_input(query, key, value, None, dropout_p, is_causal, scale)
        values = (x.transpose(1, 2).values() for x in (query, key, value))
        result = torch.ops.braid.jagged_attention(
            *values, query.offsets(), key.offsets(), is_causal, scale
        )
        return torch.nested._internal.nested_tensor.nested_view_from_values_offsets(
            result,
            query.offsets(),
            min_seqlen=query._maybe_min_seqlen,
            max_seqlen=query._maybe_max_seqlen,
        ).transpose(1, 2)

    ops.jagged_scaled_dot_product_attention = attention
