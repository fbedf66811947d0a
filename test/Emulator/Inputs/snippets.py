"""Wraps a few lines of PTX in a kernel, and runs it."""

import shutil

import numpy as np

from braid_testing import cuda
from braid_testing.kernel import assemble

# %in and %out are the arrays, %smem is the start of shared memory, %map is a tensor map.
_KERNEL = """.version 8.0
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 memory[];
.visible .entry snippet(.param .u64 in, .param .u64 out, .param .align 64 .b8 map[128])
.maxntid {threads} .minnctapersm 1 {{
  .reg .pred %p<4>, %first; .reg .b16 %h<4>; .reg .b32 %r<16>, %t, %lane, %warp, %smem;
  .reg .b64 %d<4>, %in, %out, %map; .reg .f32 %f<16>;
  ld.param.u64 %in, [in]; ld.param.u64 %out, [out]; mov.b64 %map, map; cvta.param.u64 %map, %map;
  mov.u32 %t, %tid.x; and.b32 %lane, %t, 31; shr.u32 %warp, %t, 5; setp.eq.u32 %first, %t, 0;
  mov.u32 %smem, memory;
{body}
}}"""
SHARED_BYTES = 16384


def wrap(body, threads=32):
    return _KERNEL.format(body=body, threads=threads)


def check_syntax(body, threads=32):
    """Where there is an assembler, shows that the test is about real PTX."""
    if shutil.which("ptxas"):
        assemble(wrap(body, threads), "sm_90a", strict=False)


def run(body, source, result, threads=32, box=None, early=False):
    arrays = [cuda.DeviceArray(source), cuda.DeviceArray(result)]
    tensor_map = cuda.tensor_map(arrays[0], box) if box else np.zeros(128, np.uint8)
    cuda.launch(
        wrap(body, threads), "snippet", [*arrays, tensor_map], (1,), threads, SHARED_BYTES, early
    )
    return arrays[1].download()
