"""Runs libraries that were compiled for Arm under qemu-aarch64."""

import io
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from braid_testing.elements import Array

# What stands in for each target. qemu's vector length is in bytes.
_CPUS = {
    "tsv110": "max",
    "neoverse-n1": "neoverse-n1",
    "neoverse-v1": "max,sve-default-vector-length=32",
    "neoverse-v2": "max,sve-default-vector-length=16",
    "apple-m2": "max",
    "a64fx": "a64fx",
}


def is_emulated(target: str) -> bool:
    return target in _CPUS and platform.machine() != "aarch64"


@cache
def _driver() -> tuple[tempfile.TemporaryDirectory[str], Path]:
    """A folder with the driver, and the root of AArch64's C library."""
    compiler = shlex.split(os.environ.get("BRAID_CC", "clang-22 -fuse-ld=lld"))
    compiler.append("--target=aarch64-linux-gnu")
    folder, source = tempfile.TemporaryDirectory(), Path(__file__).with_name("arm_driver.c")
    include = source.parents[2] / "include"
    subprocess.run([*compiler, source, "-I", include, "-o", f"{folder.name}/driver"], check=True)
    loader = subprocess.check_output([*compiler, "-print-file-name=libc.so.6"], text=True)
    return folder, Path(loader.strip()).resolve().parents[1]


def call(
    library: Path,
    target: str,
    entry: str,
    inputs: Sequence[Array],
    outputs: int,
    threads: int,
    at_end: bool,
    dtypes: Sequence[np.dtype[np.generic]],
) -> list[Array] | str:
    """The results of `entry`, or why it failed. `dtypes` lists each BraidType."""
    request = b"".join(
        np.array([dtypes.index(x.dtype) + 1, x.ndim, x.nbytes, *x.shape], np.int64).tobytes()
        + x.tobytes()
        for x in inputs
    )
    folder, root = _driver()
    command = ["qemu-aarch64", "-cpu", _CPUS[target], "-L", str(root), f"{folder.name}/driver"]
    command += [str(x) for x in (library, entry, threads, outputs, int(at_end))]
    # Emulated threads that spin only take time from those with work.
    environment = {"PATH": os.environ["PATH"], "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run(command, input=request, capture_output=True, env=environment, check=False)
    if done.returncode:
        return done.stderr.decode().strip() or f"qemu ended with status {done.returncode}"
    reply, results = io.BytesIO(done.stdout), []
    for _ in range(outputs):
        kind, rank, size = np.frombuffer(reply.read(24), np.int64)
        shape = np.frombuffer(reply.read(8 * rank), np.int64)
        results.append(np.frombuffer(reply.read(size), dtypes[kind - 1]).reshape(shape))
    return results
