// RUN: braid-opt %s --braid-mark-entries | FileCheck %s

// CHECK:      %arg0: tensor<4xf32> {braid.written = false, bufferization.writable = false},
// CHECK-SAME: %arg1: memref<4xf32> {braid.written = false},
// CHECK-SAME: %arg2: memref<4xf32> {braid.written = true})
func.func @main(%x: tensor<4xf32>, %from: memref<4xf32>, %to: memref<4xf32>) -> tensor<4xf32> {
  memref.copy %from, %to : memref<4xf32> to memref<4xf32>
  return %x : tensor<4xf32>
}
