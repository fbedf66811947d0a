// RUN: braid-opt %s --braid-attach-target=target=sm_80 --braid-mark-entries --braid-tile-residual \
// RUN:   --braid-bufferize --braid-to-runtime -o %t
// RUN: FileCheck %s --check-prefix=BEFORE < %t
// RUN: braid-opt %t --braid-kernels-to-ptx | FileCheck %s --implicit-check-not=nvvm. --implicit-check-not=math.

// BEFORE: module @braid.kernels
// CHECK:      .target sm_80
// CHECK-SAME: ex2.approx
func.func @main(%x: tensor<1024xf32>) -> tensor<1024xf32> {
  %0 = math.exp %x : tensor<1024xf32>
  return %0 : tensor<1024xf32>
}
