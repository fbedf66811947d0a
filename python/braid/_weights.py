"""The copies that bound weights are read from."""

import hashlib
import weakref
from typing import Any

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
    digest = hashlib.sha256(_arrays.get_bytes(copy)).digest()
    return _snapshots.setdefault((type(copy), layout, digest), copy)
