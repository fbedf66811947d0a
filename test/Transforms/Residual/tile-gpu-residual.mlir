// RUN: braid-opt %s --braid-attach-target=target=sm_80 --braid-decompose --braid-tile-gpu-residual \
// RUN:   | FileCheck %s --implicit-check-not=linalg.generic
// RUN: braid-opt %s --braid-attach-target=target=haswell --braid-decompose --braid-tile-gpu-residual \
// RUN:   | FileCheck %s --check-prefix=CPU

// All passes over a row are one kernel, whose warps combine their lanes.
// CHECK:     braid.work
// CHECK:       nvvm.shfl.sync
// CHECK-NOT: braid.work
// CPU:     linalg.generic
// CPU-NOT: braid.work
func.func @softmax(%x: tensor<512x256xf32>) -> tensor<512x256xf32> {
  %0 = braid.softmax %x dimension = 1 : tensor<512x256xf32> -> tensor<512x256xf32>
  return %0 : tensor<512x256xf32>
}
