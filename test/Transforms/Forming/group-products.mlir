// RUN: braid-opt %s --braid-group-products | FileCheck %s

#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                   affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// CHECK-LABEL: @two_products_and_a_softmax
// CHECK:         braid.chain -> tensor<8x8xf32> {
// CHECK:           linalg.generic
// CHECK:           braid.softmax
// CHECK:           linalg.generic
// CHECK:           braid.yield
// CHECK-NOT:     braid.chain
func.func @two_products_and_a_softmax(%a: tensor<8x8xf32>, %b: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %zero = arith.constant dense<0.0> : tensor<8x8xf32>
  %s = linalg.generic #product ins(%a, %b : tensor<8x8xf32>, tensor<8x8xf32>)
      outs(%zero : tensor<8x8xf32>) {
  ^bb0(%p: f32, %q: f32, %sum: f32):
    %term = arith.mulf %p, %q : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<8x8xf32>
  %w = braid.softmax %s dimension = 1 : tensor<8x8xf32> -> tensor<8x8xf32>
  %o = linalg.generic #product ins(%w, %b : tensor<8x8xf32>, tensor<8x8xf32>)
      outs(%zero : tensor<8x8xf32>) {
  ^bb0(%p: f32, %q: f32, %sum: f32):
    %term = arith.mulf %p, %q : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<8x8xf32>
  return %o : tensor<8x8xf32>
}

// CHECK-LABEL: @intermediate_with_a_later_user
// CHECK:         braid.chain -> tensor<8x8xf32>, tensor<8x8xf32> {
func.func @intermediate_with_a_later_user(%a: tensor<8x8xf32>, %b: tensor<8x8xf32>)
    -> (tensor<8x8xf32>, tensor<8x8xf32>) {
  %zero = arith.constant dense<0.0> : tensor<8x8xf32>
  %s = linalg.generic #product ins(%a, %b : tensor<8x8xf32>, tensor<8x8xf32>)
      outs(%zero : tensor<8x8xf32>) {
  ^bb0(%p: f32, %q: f32, %sum: f32):
    %term = arith.mulf %p, %q : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<8x8xf32>
  %o = linalg.generic #product ins(%s, %b : tensor<8x8xf32>, tensor<8x8xf32>)
      outs(%zero : tensor<8x8xf32>) {
  ^bb0(%p: f32, %q: f32, %sum: f32):
    %term = arith.mulf %p, %q : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<8x8xf32>
  return %o, %s : tensor<8x8xf32>, tensor<8x8xf32>
}
