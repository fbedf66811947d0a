# ruff: noqa: F821
"""Configures lit, which defines `config` and `lit_config` before it runs this file."""

import os

import lit.formats

build, tools, libs = (lit_config.params[name] for name in ("build", "tools", "libs"))
config.name = "Toy"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(build, "test")
config.environment["PATH"] = os.pathsep.join([build, tools, os.environ["PATH"]])
config.substitutions.append(("%llvm_libs", libs))
