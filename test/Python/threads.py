# RUN: %python %s
"""How many threads a call on NumPy arrays takes, each time in a new process."""

import importlib.util
import os
import subprocess
import sys
import unittest

PROGRAM = """
import contextlib, os
{before}
import braid, numpy as np

x = np.ones((512, 512), np.float32)
threads = len(os.listdir("/proc/self/task"))
with {context}:
    assert (braid.jit(lambda x: x @ x)(x) == 512).all()
print(1 + len(os.listdir("/proc/self/task")) - threads)
"""


def count_threads(before="", context="contextlib.nullcontext()", **variables):
    environment = {name: x for name, x in os.environ.items() if not name.startswith("OMP_")}
    command = [sys.executable, "-c", PROGRAM.format(before=before, context=context)]
    return int(subprocess.check_output(command, env=environment | variables))


class Threads(unittest.TestCase):
    def test_the_variable_of_openmp(self):
        self.assertEqual(count_threads(OMP_NUM_THREADS="1"), 1)

    @unittest.skipUnless(importlib.util.find_spec("threadpoolctl"), "needs threadpoolctl")
    def test_a_limit_around_the_first_call(self):
        limit = "threadpoolctl.threadpool_limits(1)"
        self.assertEqual(count_threads("import threadpoolctl", limit), 1)

    def test_a_thread_that_openmp_has_bound(self):
        # Importing PyTorch loads its OpenMP in the same way. An empty cache has the compiler run.
        load = "import ctypes; ctypes.CDLL('libgomp.so.1')"
        bound = count_threads(load, OMP_PROC_BIND="true", BRAID_CACHE_MIB="0")
        self.assertEqual(bound, count_threads())


if __name__ == "__main__":
    unittest.main()
