# RUN: mlir-opt %S/Inputs/cluster-product.mlir --convert-nvvm-to-llvm --convert-to-llvm \
# RUN: | mlir-translate --mlir-to-llvmir -o %t.ll
# RUN: llc -mtriple=nvptx64-nvidia-cuda -mcpu=sm_90a -mattr=+ptx80 %t.ll -o %t.long.ptx
# RUN: llc -mtriple=nvptx64-nvidia-cuda -mcpu=sm_90a -mattr=+ptx80 %t.ll -o %t.short.ptx --nvptx-short-ptr
# RUN: %emulated PYTHONPATH=%S/Inputs:%braid_source/python %python %s %t.long.ptx %t.short.ptx
"""What MLIR's own NVVM ops become runs, with shared pointers of either width."""

import sys
from pathlib import Path

import numpy as np
from snippets import check_module

from braid_testing import cuda

x = np.random.default_rng(0).integers(-9, 9, (64, 16)).astype(np.float16)
for path in sys.argv[1:]:
    ptx = Path(path).read_text()
    check_module(ptx)
    source, result = cuda.DeviceArray(x), cuda.DeviceArray(np.zeros((128, 8), np.float16))
    maps = [cuda.tensor_map(source, (32, 16), 32), cuda.tensor_map(result, (64, 8), 0)]
    cuda.launch(ptx, "product", maps, (2,), 128, 4096)
    np.testing.assert_array_equal(result.download(), np.vstack([x @ x[:8].T, x @ x[8:16].T]))
