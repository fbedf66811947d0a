# RUN: %cc -O2 -fPIC %S/Inputs/amx_model.c -shared -o %t.so
# RUN: %python %s %t.so
# REQUIRES: x86_64
"""The AMX provider, with a model in C in place of each of its instructions."""

import ctypes
import re
import subprocess
import sys
import unittest
from pathlib import Path

import numpy as np

from braid_testing import ops
from braid_testing.graph import Graph
from braid_testing.harness import check, check_call
from braid_testing.kernel import BraidError, Kernel
from braid_testing.quantized import byte_product, extremes

MODEL = sys.argv[1]
PRODUCTS = ctypes.c_long.in_dll(ctypes.CDLL(MODEL), "products")
PASSES = "form-chains plan=provider=amx tile select-ukernels expand-ukernels=intrinsics"
random = np.random.default_rng(0)


def optimize(source, *options):
    done = subprocess.run(
        ["braid-opt", *options], input=source, capture_output=True, text=True, check=True
    )
    return done.stdout


def modelled(source):
    text = optimize(source, "--braid-attach-target").replace('"cpu" =', '"amx" = true, "cpu" =')
    text = optimize(text, *(f"--braid-{x}" for x in PASSES.split()))
    call = r'llvm\.call_intrinsic "llvm\.x86\.(t\w+|ldtilecfg)"(\(.*?\) : (\(.*?\)))'
    declared = {f"llvm.func @{name}{types}\n" for name, _, types in re.findall(call, text)}
    text = re.sub(call, r"llvm.call @\1\2", text).replace(
        "func.func", "".join(declared) + "func.func", 1
    )
    return Kernel(text, options=[f"--link={MODEL}"])


def halves(m, n, k):
    graph = Graph()
    a, b = graph.input((m, k), "bf16"), graph.input((k, n), "bf16")
    return graph.returns(ops.relu(ops.einsum("mk,kn->mn", a, b)))


class Amx(unittest.TestCase):
    def setUp(self):
        PRODUCTS.value = 0

    def test_bytes(self):
        for signs, size in (
            ("ss", (64, 64, 128)),
            ("us", (37, 83, 259)),
            ("su", (5, 17, 9)),
            ("uu", (130, 40, 3001)),
        ):
            kernel, before = modelled(byte_product(*size, signs)), PRODUCTS.value
            for inputs, expected in extremes(random, *size, signs):
                check_call(kernel, inputs, [expected], ["i32"], 0)
            self.assertGreater(PRODUCTS.value, before)

    def test_dynamic_sizes(self):
        kernel = modelled(byte_product(None, None, None, "us"))
        for size in (1, 1, 1), (3, 4, 0), (33, 49, 65), (100, 200, 700):
            inputs, expected = extremes(random, *size, "us")[-1]
            check_call(kernel, inputs, [expected], ["i32"], 0)
        self.assertGreater(PRODUCTS.value, 0)

    def test_bf16(self):
        for size in (32, 32, 64), (45, 70, 102), (67, 19, 33):
            graph = halves(*size)
            check(graph, kernel=modelled(graph.text()))
        self.assertGreater(PRODUCTS.value, 0)

    def test_real_instructions(self):
        source, (inputs, expected) = (
            byte_product(37, 83, 259, "us"),
            extremes(random, 37, 83, 259, "us")[-1],
        )
        self.assertNotIn("tdpb", optimize(source, "--braid-cpu-pipeline=target=sapphirerapids"))
        kernel = Kernel(source, "sapphirerapids", options=["--provider=amx"])
        if " amx_int8" in Path("/proc/cpuinfo").read_text():
            check_call(kernel, inputs, [expected], ["i32"], 0)
        else:
            self.assertRaisesRegex(BraidError, "which lacks", kernel.bind, inputs)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
