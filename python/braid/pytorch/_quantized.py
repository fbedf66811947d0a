"""Products of integers, and of weights that PyTorch has packed."""

import functools

import torch

from braid import _pointwise, _products, _views
from braid._pointwise import cast, widened
from braid._tensor import Tensor
from braid.pytorch._lowerings import Type, lowers, require


@lowers("_int_mm", product=True)
def _int_mm(_: Type, a: Tensor, b: Tensor) -> Tensor:
    return cast(a, "int32") @ cast(b, "int32")


@lowers("_weight_int8pack_mm", product=True)
def _int8_mm(_: Type, x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return _products.multiply(widened(x)[0], cast(weight, "float32").T) * scales


def _pack(codes: torch.Tensor, block: int, is_split: bool) -> torch.Tensor:
    """Each `block` of channels is stored step by step, two channels to a byte.

    Those are the same of each half of a whole block if `is_split`, and else neighbours.
    """
    parts = []
    for part in codes.split(block):
        whole = is_split and len(part) == block
        low, high = part.chunk(2) if whole else (part[::2], part[1::2])
        parts.append((low | high << 4).T.flatten())
    return torch.cat(parts).to(torch.uint8)


@functools.cache
def find_int4_layout() -> tuple[int, bool] | None:
    """The arguments of `_pack` that match PyTorch's kernel, which depends on the CPU."""
    with torch._subclasses.fake_tensor.unset_fake_temporarily(), torch.device("cpu"):
        generator = torch.Generator().manual_seed(0)
        codes = torch.randint(16, (176, 32), generator=generator, dtype=torch.int32)
        packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1).flatten()
        layouts = (64, True), (32, True), (32, False)
        return next((x for x in layouts if torch.equal(_pack(codes, *x), packed)), None)


@lowers("_weight_int4pack_mm_for_cpu", product=True)
def _int4_mm(out: Type, x: Tensor, packed: Tensor, group: int, steps: Tensor) -> Tensor:
    layout, (groups, channels, _) = find_int4_layout(), steps.shape
    require(layout, "this CPU's layout of its weights is unknown")
    require(isinstance(channels, int) and isinstance(groups, int), "its weights vary in size")
    assert layout and isinstance(channels, int)
    rows, (block, is_split) = widened(x)[0].reshape(x.shape[0], groups, group), layout

    def multiply(first: int, count: int, width: int, order: str) -> Tensor:
        """For `count` blocks of `width` channels, in which `order` places half `h` of byte `j`."""
        codes = _views.narrow(packed, 0, first, count * width)
        codes = codes.reshape(count, groups, group, *(1 if i == "h" else width // 2 for i in order))
        sizes = [2 if i == "h" else width // 2 for i in order]
        own = _views.narrow(widened(steps)[0], 1, first, count * width)
        scale, zero = (own[..., i].reshape(groups, count, 1, *sizes).swapaxes(0, 1) for i in (0, 1))
        shifts = (_pointwise.arange(2) * 4).reshape([2 if i == "h" else 1 for i in order])
        weights = (
            cast(cast(codes, "int32") >> cast(shifts, "int32") & 15, "float32") - 8
        ) * scale + zero
        y = _products.contract([(rows, "mgk"), (weights, f"bgk{order}")], f"mb{order}")
        return y.reshape(out.shape[0], count * width)

    count, rest = divmod(channels, block)
    parts = [multiply(0, count, block, "hj" if is_split else "jh")] if count else []
    return _views.concat(parts + ([multiply(count * block, 1, rest, "jh")] if rest else []), 1)
