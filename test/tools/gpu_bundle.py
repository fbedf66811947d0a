# RUN: %on_sm_90a PYTHONPATH=%braid_source/python:%braid_source/tools/braid-bench %python %s
"""What the bundle of tools/gpu-bench must do on a machine that has a GPU and no compiler."""

import os
import re
import subprocess
import sys
import tempfile
import unittest

from braid_bench.gpu.suites import SMALL, make_suites
from braid_testing.kernel import Kernel


class Bundle(unittest.TestCase):
    def test_kept_kernels_need_no_tool(self):
        # The random schedule takes braid-opt as well as braid-compile.
        command = [sys.executable, "-m", "braid_testing.random_chains", "mlp", "2", "1"]
        with tempfile.TemporaryDirectory() as folder:
            for path in os.environ["PATH"], folder:
                environment = dict(
                    os.environ, BRAID_TEST_KERNELS=folder, PATH=path, BRAID_TEST_PTXAS=""
                )
                subprocess.run([*command, "schedules"], env=environment, check=True)

    def test_the_sanitized_shapes_have_several_warpgroups(self):
        suites = make_suites({})
        # Beside two or three warpgroups, a kernel has one for its producer.
        for name, threads in {
            "gemm": 384,
            "gemm-chain": 384,
            "attention": 384,
            "long-attention": 512,
            "ragged-attention": 160,
        }.items():
            ptx = Kernel(suites[name].workload(*suites[name].shapes[SMALL]).source()).ptx
            found = re.findall(r"(?s)\.maxntid (\d+)(?:(?!\.entry).)*wgmma", ptx)
            self.assertEqual(found, [str(threads)], name)


if __name__ == "__main__":
    unittest.main()
