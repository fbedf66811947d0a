# RUN: %python %s
"""The output of --braid-cpu-pipeline is right and safe after a stock `opt` and `llc`."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import TARGETS, random_inputs
from braid_testing.kernel import BraidError, Call

RUNTIME = Path(shutil.which("braid-opt")).parent.parent / "lib/libBraidRuntime.a"


def compile_object(text, target, level="-O3"):
    data = text.encode()
    for command in (
        ["braid-opt", f"--braid-cpu-pipeline=target={target}"],
        ["mlir-translate", "--mlir-to-llvmir"],
        ["opt", level],
        ["llc", "--relocation-model=pic", "--filetype=obj"],
    ):
        data = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
    return data


def load(text, target, level="-O3"):
    with tempfile.TemporaryDirectory() as folder:
        code, library = Path(folder, "f.o"), Path(folder, "f.so")
        code.write_bytes(compile_object(text, target, level))
        link = [*shlex.split(os.environ["BRAID_CC"]), "-shared", code, RUNTIME, "-lm"]
        subprocess.run([*link, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def extremum(operation, length):
    return f"""func.func @{operation}{length}(%x: memref<{length}xf32>, %seed: f32) -> f32 {{
      %last = affine.for %i = 0 to {length} iter_args(%a = %seed) -> f32 {{
        %b = affine.load %x[%i] : memref<{length}xf32>
        %next = arith.{operation} %a, %b : f32
        affine.yield %next : f32
      }}
      return %last : f32
    }}\n"""


class StockLlvm(unittest.TestCase):
    def test_no_reduction_loses_its_tail(self):
        signs, lengths = {"maxnumf": 1, "minnumf": -1}, [5, 9, 11, 13, 15, 37, 67]
        text = "".join(extremum(name, length) for name in signs for length in lengths)
        # -O3 unrolls a short loop, which the shorter pipeline leaves to the vectoriser.
        for level in "-O3", "-passes=function(sroa,instcombine,loop-rotate,loop-vectorize)":
            library = load(text, TARGETS[-1], level)
            for name, sign in signs.items():
                for length in lengths:
                    for row in sign * np.eye(length, dtype=np.float32):
                        call = Call(library, f"{name}{length}", [row, np.array(0, "f")], 1, 1)
                        self.assertEqual(call()[0], sign, (level, name, row))

    def test_attention(self):
        graph = Graph()
        graph.returns(ops.attention(*(graph.input([2, 37, 20]) for _ in range(3))))
        inputs = random_inputs(graph)
        (actual,) = Call(load(graph.text(), "host"), "main", inputs, 1, 2)()
        np.testing.assert_allclose(actual, graph.evaluate(inputs)[0], atol=1e-5)

    def test_another_cpu_is_refused(self):
        # No CPU of today has all the instructions of these.
        target = "bdver2" if platform.machine() == "x86_64" else "fujitsu-monaka"
        library = load(extremum("maxnumf", 9), target)
        with self.assertRaisesRegex(BraidError, "cannot run on this CPU"):
            Call(library, "maxnumf9", [np.zeros(9, "f"), np.array(0, "f")], 1, 1)

    def test_tails_of_bf16_on_sve(self):
        graph = Graph()
        a, b = graph.input([None, None], "bf16"), graph.input([None, None], "bf16")
        graph.returns(ops.cast(ops.einsum("mk,kn->mn", a, b), "bf16"))
        self.assertIn(b"braid_main", compile_object(graph.text(), "neoverse-v1"))


if __name__ == "__main__":
    unittest.main()
