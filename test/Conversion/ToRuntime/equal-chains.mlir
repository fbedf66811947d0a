// Two layers of one shape share one kernel.
//
// RUN: braid-opt %s --braid-attach-target=target=haswell --braid-form-chains \
// RUN:   --braid-plan=fuse=false --braid-cpu-pipeline \
// RUN:   | FileCheck %s --implicit-check-not="@braid.work.{{[0-9]}}"
// RUN: braid-run %s --check

// CHECK-COUNT-2: llvm.call @braidRtRunWork
// CHECK: llvm.func {{.*}}@braid.work(

!matrix = tensor<64x64xf32>

func.func @layers(%x: !matrix, %v: !matrix, %w: !matrix) -> !matrix {
  %zeros = arith.constant dense<0.0> : !matrix
  %y = linalg.matmul ins(%x, %v : !matrix, !matrix) outs(%zeros : !matrix) -> !matrix
  %z = linalg.matmul ins(%y, %w : !matrix, !matrix) outs(%zeros : !matrix) -> !matrix
  return %z : !matrix
}
