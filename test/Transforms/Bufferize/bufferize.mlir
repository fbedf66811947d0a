// RUN: braid-opt %s --braid-bufferize | FileCheck %s --implicit-check-not=memref.copy

// One empty tensor serves three ops. Each gets a buffer, which lives no longer than it must.
// CHECK-LABEL: @main(%arg0: memref<4xf32>) -> memref<4xf32>
// CHECK:         %[[FIRST:.*]] = memref.alloc
// CHECK:         braid.work {{.*}} outs(%[[FIRST]] :
// CHECK:         braid.work {{.*}} ins(%[[FIRST]] :
// CHECK:         memref.dealloc %[[FIRST]]
// CHECK:         braid.work
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %e = tensor.empty() : tensor<4xf32>
  %one = arith.constant 1 : index
  %0 = braid.work items(%one) ins(%x : tensor<4xf32>) outs(%e : tensor<4xf32>) {
  ^bb0(%item: index, %in: memref<4xf32>, %out: memref<4xf32>):
    braid.ukernel.pack ins(%in : memref<4xf32>) outs(%out : memref<4xf32>) permutation = [0]
  } -> tensor<4xf32>
  %1 = braid.work items(%one) ins(%0 : tensor<4xf32>) outs(%e : tensor<4xf32>) {
  ^bb0(%item: index, %in: memref<4xf32>, %out: memref<4xf32>):
    braid.ukernel.pack ins(%in : memref<4xf32>) outs(%out : memref<4xf32>) permutation = [0]
  } -> tensor<4xf32>
  %2 = braid.work items(%one) ins(%1 : tensor<4xf32>) outs(%e : tensor<4xf32>) {
  ^bb0(%item: index, %in: memref<4xf32>, %out: memref<4xf32>):
    braid.ukernel.pack ins(%in : memref<4xf32>) outs(%out : memref<4xf32>) permutation = [0]
  } -> tensor<4xf32>
  return %2 : tensor<4xf32>
}
