// RUN: braid-opt %s --braid-order-loops --mlir-print-local-scope | FileCheck %s

// The columns of the second operand and of the result are contiguous, so their loop goes inside.
// CHECK:      linalg.generic
// CHECK-SAME:   iterator_types = ["parallel", "reduction", "parallel"]
func.func @product(%a: tensor<8x6xi32>, %b: tensor<6x40xi32>, %c: tensor<8x40xi32>) -> tensor<8x40xi32> {
  %0 = linalg.matmul ins(%a, %b : tensor<8x6xi32>, tensor<6x40xi32>) outs(%c : tensor<8x40xi32>) -> tensor<8x40xi32>
  return %0 : tensor<8x40xi32>
}
