"""The backend of `torch.compile(model, backend="braid")`, and `export`."""

from braid.pytorch import _jagged
from braid.pytorch._backend import backend
from braid.pytorch._export import export

__all__ = ["backend", "export"]

_jagged.install(backend)
