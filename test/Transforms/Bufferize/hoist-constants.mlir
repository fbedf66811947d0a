// RUN: braid-opt %s --braid-hoist-constants | FileCheck %s

// CHECK: memref.global "private" {{.*}} memref<4xf32>
// CHECK-LABEL: func @main
// CHECK-NOT:     braid.work
// CHECK:         memref.get_global
// CHECK:         return
// CHECK:       func.func
// CHECK:         braid.work
func.func @main() -> tensor<4xf32> {
  %w = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %e = tensor.empty() : tensor<4xf32>
  %one = arith.constant 1 : index
  %0 = braid.work items(%one) ins(%w : tensor<4xf32>) outs(%e : tensor<4xf32>) constant {
  ^bb0(%item: index, %in: memref<4xf32>, %out: memref<4xf32>):
    braid.ukernel.pack ins(%in : memref<4xf32>) outs(%out : memref<4xf32>) permutation = [0]
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
