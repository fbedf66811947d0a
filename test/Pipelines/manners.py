# RUN: %python %s %braid_source
"""What a host relies on: each pass is idempotent, and keeps locations and foreign attributes."""

import re
import subprocess
import sys
import unittest
from pathlib import Path

STEPS = [
    "attach-target=target=haswell",
    "prepare",
    "fuse-rows",
    "check-sizes",
    "raise-contractions",
    "form-chains",
    "plan",
    "tile",
    "select-ukernels",
    "decompose",
    "widen-accumulators",
    "fuse-residual",
    "tile-residual",
    "lower-ragged",
    "expand-ukernels",
    "work-to-loops",
    "legalize",
    "detach-target",
]

SOURCES = [
    "docs/examples/ragged_attention.mlir",
    "docs/examples/triangular.mlir",
    "test/Transforms/Import/check-sizes.mlir",
    "test/Transforms/Import/sizes.mlir",
    "test/Transforms/Tiling/residual.mlir",
    "test/Host/Inputs/toy/test/layer.mlir",
]
PRINTING = ["--mlir-print-debuginfo", "--mlir-print-local-scope", "--mlir-disable-threading"]


def after_each(source, passes):
    """The IR after each of `passes`."""
    command = ["braid-opt", Path(sys.argv[1], source), "--allow-unregistered-dialect", *PRINTING]
    # A pass that does nothing marks the places to print; Braid's have nested passes of their own.
    for name in passes:
        command += [f"--braid-{name}", "--print-ir"]
    dumps = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return re.findall(r"^module .*?^}[^\n]*", dumps, re.MULTILINE | re.DOTALL)


class Manners(unittest.TestCase):
    maxDiff = None

    def test_a_second_run_changes_nothing(self):
        for source in SOURCES:
            texts = after_each(source, [step for step in STEPS for _ in range(2)])
            for step, once, twice in zip(STEPS, texts[::2], texts[1::2], strict=True):
                with self.subTest(source=source, step=step):
                    self.assertEqual(once, twice)

    def test_locations_and_attributes_survive(self):
        source = SOURCES[-1]
        original = Path(sys.argv[1], source).read_text().split("\nmodule", 1)[1]
        marks = set(re.findall(r'toy\.\w+|(?<=loc\()"[^"]+"', original))
        self.assertGreater(len(marks), 10)
        for step, text in zip(STEPS, after_each(source, STEPS), strict=True):
            with self.subTest(step=step):
                self.assertEqual({mark for mark in marks if mark not in text}, set())
                if STEPS.index(step) >= STEPS.index("fuse-residual"):
                    self.assertNotIn("loc(unknown)", text)


unittest.main(argv=sys.argv[:1])
