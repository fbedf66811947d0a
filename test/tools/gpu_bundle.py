# DEFINE: %{path} = %braid_source/python:%braid_source/tools/braid-bench
# RUN: %on_sm_90a PYTHONPATH=%{path} %python %s Bundle
# RUN: %if !sanitizers %{ %on_sm_90a PYTHONPATH=%braid_build/python:%{path} %python %s Package %}
"""What the bundle of tools/gpu-bench must do on a machine that has a GPU and no compiler."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np

from braid_bench.gpu import package
from braid_bench.gpu.plan import ROOT
from braid_bench.gpu.suites import SMALL, make_suites
from braid_testing.kernel import Kernel


def make_folder(test):
    return Path(test.enterContext(tempfile.TemporaryDirectory()))


def without_compiler(**changes):
    return dict(os.environ, PATH="/usr/bin:/bin", PYTHONPATH="", BRAID_TEST_PTXAS="") | changes


class Bundle(unittest.TestCase):
    def build(self, only):
        bundle = make_folder(self)
        folders = ["--emulator", os.environ["LD_LIBRARY_PATH"], "--nanobind", bundle]
        command = [sys.executable, "-m", "braid_bench.gpu.bundle", bundle, *folders]
        subprocess.run([*command, "--small", "--only", only], check=True)
        return bundle

    def run_phases(self, bundle, *phases):
        command = ["sh", bundle / "run", "--output", bundle, "--phases", *phases]
        subprocess.run(command, env=without_compiler(BRAID_PYTHON=sys.executable), check=True)
        return json.loads((bundle / "gpu.json").read_text()), (bundle / "gpu.md").read_text()

    def test_fused_chains_pass_and_a_model_that_cannot_run_is_named(self):
        bundle = self.build("sm_90a/fused")
        plan = json.loads((bundle / "plan.json").read_text())
        (bundle / "plan.json").write_text(json.dumps({**plan, "models": ["mlp"]}))
        results, text = self.run_phases(bundle, "check", "torch")
        self.assertEqual([x["error"] < 5e-3 for x in results["check"].values()], [True] * 2)
        self.assertIn("| torch | 0 | 0 | 1 |", text)
        self.assertRegex(text, r"\| torch mlp \| .*PyTorch")

    def test_candidates_are_timed_and_the_winner_is_a_record(self):
        case = "sm_90a/conv-chain/small"
        bundle = self.build(case)
        (bundle / "candidates" / case / "1.so").write_text("damaged")
        with self.assertRaises(subprocess.CalledProcessError):
            self.run_phases(bundle, "tune")
        results = json.loads((bundle / "gpu.json").read_text())["tune"]
        self.assertIn("skipped", results[f"braid-tune on {case}"])
        own, damaged, other = (results[f"{case}#{number}"] for number in range(3))
        self.assertIn("failure", damaged)
        self.assertNotIn("measured", damaged)
        self.assertGreater(own["predicted"], 0)
        self.assertIn(other["schedule"], (bundle / "gpu.md").read_text())

        (record,) = json.loads((bundle / "gpu-records.json").read_text())["records"]
        winner = other if other["measured"] <= own["measured"] * (1 - 0.005) else own
        self.assertEqual(
            [record[x] for x in ("schedule", "seconds", "planned_seconds", "measured")],
            [winner["schedule"], winner["measured"], own["measured"], 2],
        )
        source = bundle / "candidates" / case / "source.mlir"
        Kernel(source, options=["--records", str(bundle / "gpu-records.json")])

    def test_kept_kernels_need_no_tool(self):
        # The random schedule takes braid-opt as well as braid-compile.
        command = [sys.executable, "-m", "braid_testing.random_chains", "mlp", "2", "1"]
        with tempfile.TemporaryDirectory() as folder:
            for path in os.environ["PATH"], folder:
                environment = dict(
                    os.environ, BRAID_TEST_KERNELS=folder, PATH=path, BRAID_TEST_PTXAS=""
                )
                subprocess.run([*command, "schedules"], env=environment, check=True)

    def test_the_sanitized_shapes_have_several_warpgroups_and_clusters(self):
        suites = make_suites({})
        # Beside two or three warpgroups, a kernel has one for its producer.
        for name, shape, threads in [
            ("gemm", SMALL, 384),
            ("gemm", f"{SMALL}-cluster", 384),
            ("gemm", f"{SMALL}-alternate", 384),
            ("gemm-chain", SMALL, 384),
            ("attention", SMALL, 384),
            ("attention", f"{SMALL}-cluster", 384),
            ("long-attention", SMALL, 512),
        ]:
            ptx = suites[name].make(shape, "sm_90a").compile("sm_90a").ptx
            found = re.findall(r"(?s)\.maxntid (\d+)(?:(?!\.entry).)*wgmma", ptx)
            self.assertEqual(found, [str(threads)], (name, shape))
            self.assertEqual("multicast::cluster" in ptx, shape.endswith("cluster"), (name, shape))


@unittest.skipUnless(importlib.util.find_spec("nanobind"), "the Python package is not built")
class Package(unittest.TestCase):
    SCRIPT = """
import sys
from pathlib import Path
import numpy as np
from braid_bench.gpu import package

bundle = Path(sys.argv[1])
package.provide(bundle)
import braid
from device_arrays import Array

@braid.jit
def forward(a, b):
    return a @ b

a = np.arange(64, dtype=np.float16).reshape(8, 8) % 5
print(braid.__version__, np.array_equal(forward(Array(a), Array(a)).numpy(), a @ a))
try:
    forward(Array(a[:7]), Array(a))
except braid.CompileError as error:
    print(error)
"""

    def test_device_arrays_reach_a_kept_graph_and_another_is_refused(self):
        import braid
        import nanobind

        @braid.jit
        def forward(a, b):
            return a @ b

        bundle, a = make_folder(self), np.zeros((8, 8), np.float16)
        package.copy_sources(ROOT, Path(nanobind.__file__).parent, bundle)
        package.build_module(bundle, "-O0")
        with mock.patch.dict(os.environ, BRAID_CACHE_MIB="0"):
            package.keep_graphs(bundle, "sm_90a", [forward.mlir(a, a)])
        (bundle / "script.py").write_text(self.SCRIPT)
        # As in a bundle, the package's sources must not be on the path without their module.
        (bundle / "braid_testing").symlink_to(ROOT / "python" / "braid_testing")
        path = ":".join(
            str(ROOT / x) for x in ("tools/braid-bench", "test/Python", "test/Python/Inputs")
        )
        command = [sys.executable, bundle / "script.py", bundle]
        printed = subprocess.check_output(command, env=without_compiler(PYTHONPATH=path), text=True)
        self.assertEqual(printed.splitlines(), ["prebuilt True", package.MISSING])


if __name__ == "__main__":
    unittest.main()
