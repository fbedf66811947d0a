"""Compiled programs on disk.

An entry appears by a rename, so a reader sees all of it or nothing, and nobody takes a lock. A
program carries its own checksum, which catches what a power cut leaves. The cache only saves
time: whatever goes wrong with the file system counts as a miss.
"""

import contextlib
import os
import re
import stat
import tempfile
import time
from pathlib import Path

_DEFAULT_MIB = 1024
# A partial file this old belongs to a writer that died.
_ABANDONED_SECONDS = 600
_OURS = re.compile(r"[0-9a-f]{64}\.(program|\w+\.partial)")


def _folder() -> Path | None:
    if chosen := os.environ.get("BRAID_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return base / "braid" if base.is_absolute() else None


def _limit() -> int:
    text = os.environ.get("BRAID_CACHE_MIB", "").strip() or str(_DEFAULT_MIB)
    if not re.fullmatch(r"\d+(\.\d*)?", text):
        raise ValueError(f"BRAID_CACHE_MIB is {text!r}, expected a number of MiB such as 1024")
    return int(float(text) * 2**20)


def read(key: str) -> bytes | None:
    if not _limit() or not (folder := _folder()):
        return None
    path, program = folder / f"{key}.program", None
    with contextlib.suppress(OSError), path.open("rb") as file:
        # An entry is code that this process will run, so no other user may have written it.
        status = os.fstat(file.fileno())
        if status.st_uid not in (os.geteuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return None
        program = file.read()
        # The file system's own clock ticks too slowly to order uses.
        os.utime(path, ns=(time.time_ns(),) * 2)
    return program


def write(key: str, program: bytes) -> None:
    if len(program) > (limit := _limit()) or not (folder := _folder()):
        return
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", f"{key}.", folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(program)
            os.replace(partial, folder / f"{key}.program")
        finally:
            Path(partial).unlink(missing_ok=True)
            _trim(folder, limit)


def _trim(folder: Path, limit: int) -> None:
    """Removes the entries that were used longest ago, until the others fit in `limit`."""
    entries = []
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if not _OURS.fullmatch(path.name):
                continue
            status = path.stat()
            if path.suffix == ".program":
                entries.append((status.st_mtime_ns, status.st_size, path))
            elif status.st_mtime < time.time() - _ABANDONED_SECONDS:
                path.unlink()
    for _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            with contextlib.suppress(OSError):
                path.unlink()
