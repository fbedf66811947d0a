// RUN: braid-opt %s --braid-raise-contractions | FileCheck %s

// CHECK-LABEL: @floats
// CHECK:         %[[PRODUCT:.*]] = linalg.matmul {{.*}} -> tensor<8x4xf32>
// CHECK:         bufferization.materialize_in_destination %[[PRODUCT]] in {{.*}}%arg2
func.func @floats(%a: memref<8x6xf32>, %b: memref<6x4xf32>, %c: memref<8x4xf32>) {
  linalg.matmul ins(%a, %b : memref<8x6xf32>, memref<6x4xf32>) outs(%c : memref<8x4xf32>)
  return
}

// CHECK-LABEL: @output_that_is_an_input
// CHECK-NEXT:    linalg.matmul {{.*}} outs(%arg0 : memref<4x4xf32>)
func.func @output_that_is_an_input(%a: memref<4x4xf32>, %b: memref<4x4xf32>) {
  linalg.matmul ins(%a, %b : memref<4x4xf32>, memref<4x4xf32>) outs(%a : memref<4x4xf32>)
  return
}
