// RUN: braid-opt %s --braid-choose-layouts | FileCheck %s

#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                   affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// The product writes the transposed order itself.
// CHECK-LABEL: @transposed_result
// CHECK:         %[[PRODUCT:.*]] = linalg.generic {{.*}} "reduction"]} {{.*}} outs({{.*}} : tensor<4x8xf32>)
// CHECK-NOT:     linalg.generic
// CHECK:         return %[[PRODUCT]]
func.func @transposed_result(%a: tensor<8x6xf32>, %b: tensor<6x4xf32>) -> tensor<4x8xf32> {
  %scalar = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<8x4xf32>
  %zero = linalg.fill ins(%scalar : f32) outs(%empty : tensor<8x4xf32>) -> tensor<8x4xf32>
  %c = linalg.generic #product ins(%a, %b : tensor<8x6xf32>, tensor<6x4xf32>)
      outs(%zero : tensor<8x4xf32>) {
  ^bb0(%p: f32, %q: f32, %sum: f32):
    %term = arith.mulf %p, %q : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<8x4xf32>
  %e = tensor.empty() : tensor<4x8xf32>
  %t = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]}
      ins(%c : tensor<8x4xf32>) outs(%e : tensor<4x8xf32>) {
  ^bb0(%x: f32, %unused: f32):
    linalg.yield %x : f32
  } -> tensor<4x8xf32>
  return %t : tensor<4x8xf32>
}
