"""The copies that bound weights are read from."""

import hashlib
import sys
import weakref
from typing import Any

import numpy as np

from braid import _arrays

_snapshots: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


def snapshot(name: str, value: Any) -> Any:
    """A dense copy of `value` that nothing may write to.

    Equal weights get the same one, as kernels share the packed copy of what is at one address.
    """
    copy = _arrays.snapshot(name, value)
    layout = _arrays.inspect(name, copy)
    if layout.device_type != _arrays.CPU or 0 in layout.shape:
        return copy
    flat = copy.reshape(-1)
    torch = sys.modules["torch"] if _arrays.is_torch(copy) else None
    elements = flat.view(torch.uint8).numpy() if torch else flat.view(np.uint8)
    return _snapshots.setdefault((type(copy), layout, hashlib.sha256(elements).digest()), copy)
