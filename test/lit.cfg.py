# ruff: noqa: F821
"""Configures lit, which defines `config` before it runs this file."""

import os

import lit.formats

config.name = f"Braid {config.braid_suite}"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.join(config.braid_source, config.braid_suite)
config.test_exec_root = os.path.join(config.braid_build, config.braid_suite)
config.environment["PYTHONPATH"] = os.path.join(config.braid_source, "python")
config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.braid_build, "bin"), config.llvm_tools, os.environ["PATH"]]
)
config.substitutions += [
    ("%python", config.python),
    ("%braid_source", config.braid_source),
    ("%braid_build", config.braid_build),
    ("%braid_libs", os.path.join(config.braid_build, "lib")),
    ("%llvm_libs", config.llvm_libs),
]
