// RUN: braid-opt %s --braid-generalize | FileCheck %s

// CHECK-LABEL: @unit_batch_goes
// CHECK:         linalg.generic {{.*}} ["parallel", "parallel", "reduction"]}
// CHECK-SAME:      tensor<8x6xf32>, tensor<6x4xf32>
// CHECK:         braid.softmax
func.func @unit_batch_goes(%a: tensor<1x8x6xf32>, %b: tensor<1x6x4xf32>) -> tensor<1x8x4xf32> {
  %zero = arith.constant dense<0.0> : tensor<1x8x4xf32>
  %0 = linalg.batch_matmul ins(%a, %b : tensor<1x8x6xf32>, tensor<1x6x4xf32>)
      outs(%zero : tensor<1x8x4xf32>) -> tensor<1x8x4xf32>
  %1 = linalg.softmax dimension(2) ins(%0 : tensor<1x8x4xf32>) outs(%zero : tensor<1x8x4xf32>) -> tensor<1x8x4xf32>
  return %1 : tensor<1x8x4xf32>
}

// CHECK-LABEL: @no_contraction
// CHECK-NEXT:    linalg.exp
func.func @no_contraction(%x: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %0 = linalg.exp ins(%x : tensor<1x4xf32>) outs(%x : tensor<1x4xf32>) -> tensor<1x4xf32>
  return %0 : tensor<1x4xf32>
}
