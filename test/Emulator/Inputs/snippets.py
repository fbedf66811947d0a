"""Wraps a few lines of PTX in a kernel, and runs it."""

import shutil

import numpy as np

from braid_testing import cuda
from braid_testing.kernel import assemble

# %in and %out are the arrays, %smem is the start of shared memory, %map is a tensor map.
# In a cluster of two, %peer is the start of the other block's shared memory, and %leads holds in
# the first thread of rank 0.
_KERNEL = """.version 8.0
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 memory[];
.visible .entry snippet(.param .u64 in, .param .u64 out, .param .align 64 .b8 map[128])
.maxntid {threads} .minnctapersm 1 {directives} {{
  .reg .pred %p<4>, %first; .reg .b16 %h<4>; .reg .b32 %r<16>, %t, %lane, %warp, %smem;
  .reg .b64 %d<4>, %in, %out, %map; .reg .f32 %f<16>;
  ld.param.u64 %in, [in]; ld.param.u64 %out, [out]; mov.b64 %map, map; cvta.param.u64 %map, %map;
  mov.u32 %t, %tid.x; and.b32 %lane, %t, 31; shr.u32 %warp, %t, 5; setp.eq.u32 %first, %t, 0;
  mov.u32 %smem, memory; {prologue}
{body}
}}"""
_CLUSTER = ".explicitcluster .reqnctapercluster 2, 1, 1"
_FIND_PEER = (
    ".reg .b32 %rank, %peer; .reg .pred %leads; mov.u32 %rank, %cluster_ctarank; "
    "xor.b32 %peer, %rank, 1; mapa.shared::cluster.u32 %peer, %smem, %peer; "
    "setp.eq.and.u32 %leads, %rank, 0, %first;"
)
SHARED_BYTES = 16384


def wrap(body, threads=32, cluster=False):
    directives, prologue = (_CLUSTER, _FIND_PEER) if cluster else ("", "")
    return _KERNEL.format(body=body, threads=threads, directives=directives, prologue=prologue)


def check_syntax(body, threads=32, cluster=False):
    """Where there is an assembler, shows that the test is about real PTX."""
    check_module(wrap(body, threads, cluster))


def check_module(ptx):
    if shutil.which("ptxas"):
        assemble(ptx, "sm_90a", strict=False)


def run(body, source, result, threads=32, box=None, early=False, cluster=False, **layout):
    """A cluster's grid has two clusters. `layout` holds further options of the tensor map."""
    arrays = [cuda.DeviceArray(source), cuda.DeviceArray(result)]
    tensor_map = cuda.tensor_map(arrays[0], box, **layout) if box else np.zeros(128, np.uint8)
    ptx, blocks = wrap(body, threads, cluster), (4 if cluster else 1,)
    cuda.launch(ptx, "snippet", [*arrays, tensor_map], blocks, threads, SHARED_BYTES, early)
    arrays[0].download()
    return arrays[1].download()
