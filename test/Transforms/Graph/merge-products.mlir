// RUN: braid-opt %s --braid-generalize --braid-recognize-softmax --braid-merge-products \
// RUN:   | FileCheck %s
// RUN: braid-run %s --check --seed-weights --entry scores

!x = tensor<7x10xf32>
!w = tensor<10x12xf32>
!y = tensor<7x12xf32>
!heads = tensor<7x3x4xf32>
!scores = tensor<3x7x7xf32>
#heads = [affine_map<(h, m, l, k) -> (m, h, k)>, affine_map<(h, m, l, k) -> (l, h, k)>,
          affine_map<(h, m, l, k) -> (h, m, l)>]

// CHECK-LABEL: func @scores
// CHECK: %[[W:.*]] = tensor.concat dim(1) {{.*}} -> tensor<10x24xf32>
// CHECK: %[[QK:.*]] = linalg.generic {{.*}} ins(%arg0, %[[W]] :
// CHECK: tensor.extract_slice %[[QK]][0, 0] [7, 12]
// CHECK: tensor.extract_slice %[[QK]][0, 12] [7, 12]
func.func @scores(%x: !x) -> !scores {
  %zero = arith.constant dense<0.0> : !y
  %start = arith.constant dense<0.0> : !scores
  %wq = arith.constant dense_resource<q> : !w
  %q = linalg.matmul ins(%x, %wq : !x, !w) outs(%zero : !y) -> !y
  %wk = arith.constant dense_resource<k> : !w
  %k = linalg.matmul ins(%x, %wk : !x, !w) outs(%zero : !y) -> !y
  %qs = tensor.expand_shape %q [[0], [1, 2]] output_shape [7, 3, 4] : !y into !heads
  %ks = tensor.expand_shape %k [[0], [1, 2]] output_shape [7, 3, 4] : !y into !heads
  %s = linalg.contract indexing_maps = #heads ins(%qs, %ks : !heads, !heads) outs(%start : !scores) -> !scores
  return %s : !scores
}

// The gate is applied in the registers of the other product.
// CHECK-LABEL: func @gated
// CHECK-NOT: tensor.concat
func.func @gated(%x: !x) -> !y {
  %zero = arith.constant dense<0.0> : !y
  %wg = arith.constant dense_resource<gate> : !w
  %wu = arith.constant dense_resource<up> : !w
  %gate = linalg.matmul ins(%x, %wg : !x, !w) outs(%zero : !y) -> !y
  %up = linalg.matmul ins(%x, %wu : !x, !w) outs(%zero : !y) -> !y
  %r = arith.mulf %gate, %up : !y
  return %r : !y
}
