"""The package `braid` for a machine without MLIR.

Its extension module holds the compiler, whose libraries are far larger than a bundle may be. So a
bundle has the package's own sources, with Prebuilt.cpp in the compiler's place. That finds the
library of a graph by its exact text.

As a script, this builds the module of a bundle for the interpreter that runs it.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MISSING = "the bundle has no library for this graph"
_HEADERS = ["CAPI/Braid.h", "Runtime/Abi.h", "Runtime/Runtime.h"]
_NANOBIND_FOLDERS = ["include", "ext/robin_map/include"]
_FLAGS = "-std=c++17 -fPIC -fvisibility=hidden -fno-strict-aliasing -DNDEBUG -DNB_DOMAIN=braid"


class Unavailable(Exception):
    """The text says why this interpreter cannot have the package."""


def copy_sources(checkout: Path, nanobind: Path, bundle: Path) -> None:
    source = bundle / "package" / "source"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(checkout / "python" / "braid", bundle / "package" / "braid", ignore=ignore)
    shutil.copytree(checkout / "python" / "nanobind", source)
    shutil.copy(Path(__file__).with_name("Prebuilt.cpp"), source)
    for header in _HEADERS:
        (source / "braid" / header).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(checkout / "include" / "braid" / header, source / "braid" / header)
    for folder in "src", *_NANOBIND_FOLDERS:
        shutil.copytree(nanobind / folder, source / "binder" / folder)


def _module(bundle: Path) -> Path:
    return bundle / "package" / "braid" / f"_native{sysconfig.get_config_var('EXT_SUFFIX')}"


def build_module(bundle: Path, optimization: str = "-O2") -> None:
    source = bundle / "package" / "source"
    folders = [source, sysconfig.get_path("include")]
    folders += [source / "binder" / x for x in _NANOBIND_FOLDERS]
    flags = [optimization, *_FLAGS.split(), *(f"-I{x}" for x in folders)]

    def run(*arguments: str | Path) -> None:
        try:
            subprocess.run(["c++", *arguments], capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or str(error)
            version = sysconfig.get_python_version()
            raise Unavailable(
                f"c++ cannot build the package for Python {version}; see --python: {cause[-1000:]}"
            ) from None

    files = [source / "binder" / "src" / "nb_combined.cpp", *source.glob("*.cpp")]
    with tempfile.TemporaryDirectory() as name:
        objects = [Path(name, f"{x.stem}.o") for x in files]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(lambda x, y: run(*flags, "-c", x, "-o", y), files, objects))
        run("-shared", "-s", *objects, "-ldl", "-o", _module(bundle))


def keep_graphs(bundle: Path, target: str, texts: Sequence[str]) -> None:
    """Compiles each of `texts`, whose function is `forward`. It needs the real package."""
    from braid import _native, _program
    from braid_testing.kernel import run_tool

    folder = bundle / "package" / "graphs" / target
    folder.mkdir(parents=True)
    problems = []
    for text in texts:
        name = folder / str(len(list(folder.glob("*.mlir"))))
        try:
            program = _program.build(_program.Source(text.encode(), "<graph>", None, target, 1), {})
        except _program.CompileError as error:
            problems.append(str(error))
            continue
        name.with_suffix(".json").write_bytes(_native.describe_program(program.code))
        (source := name.with_suffix(".mlir")).write_text(text)
        run_tool("braid-compile", source, "--target", target, "-o", name.with_suffix(".so"))
    if problems:
        raise RuntimeError("\n".join(problems))


def provide(bundle: Path) -> None:
    """Makes `braid` importable: the machine's own if that works, and else the bundle's."""
    probe = subprocess.run([sys.executable, "-c", "import braid"], capture_output=True, check=False)
    if probe.returncode == 0:
        return
    if not (bundle / "package").exists():
        raise Unavailable("the bundle was built without PyTorch")
    if not _module(bundle).exists():
        build_module(bundle)
    # A program is a path in this bundle, and of no use to a cache.
    os.environ.update(BRAID_GRAPHS=str(bundle / "package" / "graphs"), BRAID_CACHE_MIB="0")
    sys.path.insert(0, str(bundle / "package"))


if __name__ == "__main__":
    try:
        build_module(Path(sys.argv[1]))
    except Unavailable as error:
        sys.exit(f"error: {error}")
