"""Fused kernels for attention, MLPs, convolution chains and GEMMs, dense or ragged."""

# The modules of ops need the class, so this one has to come first.
from braid._tensor import Tensor, constant

# isort: split
from braid._jit import Function, jit
from braid._kernel import Kernel, compile
from braid._layers import attention, grouped_matmul, mlp
from braid._library import load
from braid._native import version as __version__
from braid._plan import Plan
from braid._pointwise import (
    arange,
    exp,
    gelu,
    log,
    maximum,
    minimum,
    relu,
    sigmoid,
    silu,
    sqrt,
    tanh,
    where,
)
from braid._products import conv2d, einsum
from braid._profile import Profile, profile
from braid._program import CompileError
from braid._ragged import Paged, Ragged
from braid._reductions import layer_norm, softmax
from braid._segments import segment
from braid._sizes import Size
from braid._views import concat

__all__ = [
    "CompileError",
    "Function",
    "Kernel",
    "Paged",
    "Plan",
    "Profile",
    "Ragged",
    "Size",
    "Tensor",
    "__version__",
    "arange",
    "attention",
    "compile",
    "concat",
    "constant",
    "conv2d",
    "einsum",
    "exp",
    "gelu",
    "grouped_matmul",
    "jit",
    "layer_norm",
    "load",
    "log",
    "maximum",
    "minimum",
    "mlp",
    "profile",
    "relu",
    "segment",
    "sigmoid",
    "silu",
    "softmax",
    "sqrt",
    "tanh",
    "where",
]
