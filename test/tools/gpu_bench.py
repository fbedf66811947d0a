# REQUIRES: ptxas
# RUN: env PYTHONPATH=%braid_source/python:%braid_source/tools/braid-bench %python %s
"""The benchmark's kernels are too large to emulate, but must assemble cleanly."""

from braid_bench.gpu.plan import is_small
from braid_bench.gpu.suites import make_suites
from braid_testing.kernel import Kernel, assemble

for name, suite in make_suites({}).items():
    *_, last = (x for x in suite.shapes if not is_small(x))
    for target, shape in ("sm_90a", last), ("sm_80", suite.portable[0]):
        print(target, name, shape, flush=True)
        ptx = Kernel(suite.workload(*suite.shapes[shape]).source(), target).ptx
        assemble(ptx, target)
        assert "mma" in ptx
