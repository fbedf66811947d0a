// RUN: braid-opt %s --braid-attach-target="target=znver4 threads=2" --braid-plan=explain \
// RUN:   | FileCheck %s

// A chain that the model cannot take whole is cut up or inlined, never refused.

// CHECK: not fused: some stages around this contraction stay plain ops: 'linalg.copy' is not a stage
// CHECK: chain of softmax

#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                   affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// CHECK-LABEL: func @foreign_op
// CHECK: braid.chain {{.*}}schedule
// CHECK: braid.yield
// CHECK: linalg.copy
// CHECK-NEXT: return
func.func @foreign_op(%a: tensor<64x16xf32>, %b: tensor<16x96xf32>, %d: tensor<96x8xf32>)
    -> tensor<64x8xf32> {
  %zero = arith.constant dense<0.0> : tensor<64x96xf32>
  %zero1 = arith.constant dense<0.0> : tensor<64x8xf32>
  %r = braid.chain -> tensor<64x8xf32> {
    %c = linalg.generic #product ins(%a, %b : tensor<64x16xf32>, tensor<16x96xf32>)
        outs(%zero : tensor<64x96xf32>) {
    ^bb0(%x: f32, %y: f32, %sum: f32):
      %term = arith.mulf %x, %y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> tensor<64x96xf32>
    %e = linalg.generic #product ins(%c, %d : tensor<64x96xf32>, tensor<96x8xf32>)
        outs(%zero1 : tensor<64x8xf32>) {
    ^bb0(%x: f32, %y: f32, %sum: f32):
      %term = arith.mulf %x, %y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> tensor<64x8xf32>
    %f = linalg.copy ins(%e : tensor<64x8xf32>) outs(%zero1 : tensor<64x8xf32>) -> tensor<64x8xf32>
    braid.yield %f : tensor<64x8xf32>
  }
  return %r : tensor<64x8xf32>
}

// CHECK-LABEL: func @no_product
// CHECK-NEXT: braid.chain {{.*}}schedule
// CHECK-NEXT: braid.softmax
func.func @no_product(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %r = braid.chain -> tensor<4x8xf32> {
    %p = braid.softmax %x dimension = 1 : tensor<4x8xf32> -> tensor<4x8xf32>
    braid.yield %p : tensor<4x8xf32>
  }
  return %r : tensor<4x8xf32>
}
