"""Fused kernels for attention, MLPs, convolution chains and GEMMs, dense or ragged."""

from braid._kernel import Kernel, compile
from braid._native import version as __version__
from braid._plan import Plan
from braid._program import CompileError
from braid._ragged import Ragged

__all__ = ["CompileError", "Kernel", "Plan", "Ragged", "__version__", "compile"]
