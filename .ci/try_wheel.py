"""Checks an installed wheel. The argument is the README, whose first example it runs."""

import importlib.util
import re
import subprocess
import sys
from importlib import metadata, resources
from pathlib import Path

import numpy as np

import braid

# Without AVX-512's half floats, LLVM makes this a call of the compiler's support library.
NARROW = """func.func @narrow(%x: tensor<3xf64>) -> tensor<3xf16> {
  %y = arith.truncf %x : tensor<3xf64> to tensor<3xf16>
  return %y : tensor<3xf16>
}"""

# Triton's LLVM compiles a kernel, which needs no GPU.
TRITON = """
import triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def clear(x):
    tl.store(x + tl.arange(0, 32), 0.0)

source = triton.compiler.ASTSource(clear, {"x": "*fp32"})
assert "st.global" in triton.compile(source, GPUTarget("cuda", 80, 32)).asm["ptx"]
"""

readme = Path(sys.argv[1])
example = re.findall(r"^```python\n(.*?)^```", readme.read_text(), re.MULTILINE | re.DOTALL)[0]
exec(example, {})

x = np.array([0.1, -3, 1e-6])
np.testing.assert_array_equal(braid.compile(NARROW)(x), x.astype(np.float16))

assert metadata.version("braid") == braid.__version__
for name in "py.typed", "lib/libBraidRuntime.a":
    assert (resources.files("braid") / name).is_file()
assert "braid" in metadata.entry_points(group="torch_dynamo_backends").names
assert not importlib.util.find_spec("braid_testing")
outside = re.findall(r".*(?:libLLVM|libMLIR).*", Path("/proc/self/maps").read_text())
assert not outside, outside

if importlib.util.find_spec("triton"):
    for order in ("torch, triton, braid", "braid, triton, torch"):
        script = Path("beside.py")
        script.write_text(f"import {order}\n{TRITON}\n{example}\n{TRITON}")
        subprocess.run([sys.executable, "-I", script], check=True)
print("the wheel works")
