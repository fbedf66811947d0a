// RUN: %emulated braid-run %s --target sm_90a --check --explain | FileCheck %s --check-prefix=RUNS
// RUN: %emulated braid-run %s --target sm_80 --check | FileCheck %s --check-prefix=RUNS
// RUNS: check passed

// RUN: braid-compile %s --target sm_90a --emit=ptx -o - | FileCheck %s --check-prefix=HOPPER
// HOPPER: .target sm_90a
// HOPPER-DAG: cp.async.bulk.tensor
// HOPPER-DAG: wgmma.mma_async
// RUN: braid-compile %s --target sm_80 --emit=ptx -o - | FileCheck %s --check-prefix=AMPERE
// AMPERE: .target sm_80
// AMPERE-DAG: cp.async.cg
// AMPERE-DAG: mma.sync.aligned.m16n8k16

// RUN: braid-opt %s --braid-gpu-pipeline | FileCheck %s --check-prefix=PIPELINE
// PIPELINE: .target sm_90a
// PIPELINE: llvm.func @braid_main(

// The library loads on a machine with neither LLVM nor CUDA's toolkit.
// RUN: braid-compile %s --target sm_90a -o %t.so
// RUN: llvm-readelf -d %t.so | grep NEEDED | not grep -E 'LLVM|MLIR|cuda|c\+\+'

// RUN: mkdir -p %t.dir && echo > %t.dir/libcuda.so.1
// RUN: env LD_LIBRARY_PATH=%t.dir not braid-run %s --target sm_80 2>&1 \
// RUN:   | FileCheck %s --check-prefix=DRIVER
// DRIVER: error: {{.*}}this code needs an NVIDIA GPU, but there is no driver

// RUN: %emulated BRAID_EMULATOR_CAPABILITY=8.6 not braid-run %s --target sm_90a 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CHIP
// CHIP: error: {{.*}}code for sm_90a needs compute capability 9.0, but GPU 0 {{.*}} has 8.6; compile for sm_80

// RUN: %emulated BRAID_EMULATOR_MEMORY=4096 not braid-run %s --target sm_80 2>&1 \
// RUN:   | FileCheck %s --check-prefix=MEMORY
// MEMORY: error: {{.*}}{{cannot allocate|out of memory}}

// RUN: not braid-run %s --target sm_70 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: unknown GPU 'sm_70'; use 'sm_90a' for an H100 or H200

func.func @main(%a: tensor<900x328xf16>, %b: tensor<328x776xf16>, %c: tensor<900x776xf32>)
    -> tensor<900x776xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<900x328xf16>, tensor<328x776xf16>)
      outs(%c : tensor<900x776xf32>) -> tensor<900x776xf32>
  return %0 : tensor<900x776xf32>
}
