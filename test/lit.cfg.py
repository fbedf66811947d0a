# ruff: noqa: F821
"""Configures lit, which defines `config` before it runs this file."""

import os
import platform
import shutil
from pathlib import Path

import lit.formats

config.name = f"Braid {config.braid_suite}"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test", ".py", ".c"]
config.excludes = ["Inputs", "lit.cfg.py"]
config.test_source_root = os.path.join(config.braid_source, config.braid_suite)
config.test_exec_root = os.path.join(config.braid_build, config.braid_suite)
config.environment["PYTHONPATH"] = os.path.join(config.braid_source, "python")
# NumPy's idle threads would spin against the other tests.
config.environment["OPENBLAS_NUM_THREADS"] = "1"
config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.braid_build, "bin"), config.llvm_tools, os.environ["PATH"]]
)
config.available_features.add(platform.machine())
if shutil.which(f"qemu-{platform.machine()}"):
    config.available_features.add("qemu")
if shutil.which("valgrind"):
    config.available_features.add("valgrind")
if shutil.which("ptxas"):
    config.available_features.add("ptxas")
    config.environment["BRAID_TEST_PTXAS"] = "1"
config.environment["BRAID_CC"] = config.cc
if os.path.exists(os.path.join(config.braid_build, "lib", "aarch64", "libBraidRuntime.a")):
    config.available_features.add("arm-runtime")
if shutil.which("qemu-aarch64"):
    config.available_features.add("arm-emulator")
if os.path.exists("/usr/lib/libxsmm.a"):
    config.available_features.add("libxsmm")
if platform.machine() == "x86_64" and " avx2 " in Path("/proc/cpuinfo").read_text():
    config.available_features.add("avx2")
if "clang" in config.cc:
    config.available_features.add("clang")
if "slow" in lit_config.params:
    config.available_features.add("slow")
if config.sanitizer_library:
    config.available_features.add("sanitizers")
    # MLIR's allocators would poison memory in Braid's code, and unpoison none in their own.
    config.environment["ASAN_OPTIONS"] = "allow_user_poisoning=0:allocator_may_return_null=1"
    config.environment["UBSAN_OPTIONS"] = "print_stacktrace=1"
    suppressions = os.path.join(config.braid_source, "test", "leaks.supp")
    config.environment["LSAN_OPTIONS"] = f"suppressions={suppressions}:print_suppressions=0"
    # An abort is not taken for the refusal that a test expects.
    for name in "ASAN_OPTIONS", "UBSAN_OPTIONS":
        config.environment[name] += ":abort_on_error=1"
if "valgrind" in lit_config.params:
    for tool in "braid-opt", "braid-run":
        config.substitutions.append((rf"{tool}\b", f"valgrind -q --error-exitcode=99 {tool}"))
# For a program of others that loads a module of Braid's.
preload = f"env LD_PRELOAD={config.sanitizer_library} LSAN_OPTIONS=detect_leaks=0"
config.substitutions.append(("%preload", preload if config.sanitizer_library else ""))
emulator = f"env LD_LIBRARY_PATH={os.path.join(config.braid_build, 'test', 'Emulator')}"
config.substitutions += [
    ("%emulated", emulator),
    ("%on_sm_80", f"{emulator} BRAID_TEST_TARGET=sm_80 BRAID_EMULATOR_CAPABILITY=8.0"),
    ("%on_sm_90a", f"{emulator} BRAID_TEST_TARGET=sm_90a"),
    ("%python", config.python),
    ("%cc", config.cc),
    ("%cmake", config.cmake),
    ("%configure", f"{config.cmake} {config.cmake_options}"),
    ("%braid_source", config.braid_source),
    ("%braid_build", config.braid_build),
    ("%braid_libs", os.path.join(config.braid_build, "lib")),
    ("%llvm_libs", config.llvm_libs),
]
