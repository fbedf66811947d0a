// RUN: braid-opt %s --split-input-file --braid-unpad --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @skipped
// CHECK:       scf.for
// CHECK:       braid.ragged.from_offsets {{.*}} typical = [4]
// CHECK:       braid.ragged.map
// CHECK:         braid.softmax {{.*}} tensor<?x?xf32>
// CHECK:       braid.ragged.to_offsets
// CHECK-NOT:   tensor<3x7x7xf32>
// CHECK:       return
func.func @skipped(%x: tensor<3x7x4xf32>, %bias: tensor<3x7xf32>) -> tensor<3x7x4xf32>
    attributes {braid.skip_padding} {
  %zero = arith.constant dense<0.0> : tensor<3x7x4xf32>
  %room = tensor.empty() : tensor<3x7x7xf32>
  %start = linalg.broadcast ins(%bias : tensor<3x7xf32>) outs(%room : tensor<3x7x7xf32>) dimensions = [1]
  %s = linalg.batch_matmul indexing_maps = [affine_map<(b, m, n, k) -> (b, m, k)>,
      affine_map<(b, m, n, k) -> (b, n, k)>, affine_map<(b, m, n, k) -> (b, m, n)>]
      ins(%x, %x : tensor<3x7x4xf32>, tensor<3x7x4xf32>) outs(%start : tensor<3x7x7xf32>) -> tensor<3x7x7xf32>
  %p = linalg.softmax dimension(2) ins(%s : tensor<3x7x7xf32>) outs(%room : tensor<3x7x7xf32>) -> tensor<3x7x7xf32>
  %y = linalg.batch_matmul ins(%p, %x : tensor<3x7x7xf32>, tensor<3x7x4xf32>)
      outs(%zero : tensor<3x7x4xf32>) -> tensor<3x7x4xf32>
  return %y : tensor<3x7x4xf32>
}

// -----

// CHECK-LABEL: @left_alone
// CHECK-NEXT:  tensor.empty
// CHECK-NEXT:  linalg.softmax
// CHECK-NEXT:  linalg.matmul
// CHECK-NEXT:  return
func.func @left_alone(%s: tensor<7x7xf32>, %x: tensor<7x4xf32>) -> tensor<7x4xf32> {
  %room = tensor.empty() : tensor<7x7xf32>
  // expected-remark @+1 {{no mask hides a key of this softmax from all queries}}
  %p = linalg.softmax dimension(1) ins(%s : tensor<7x7xf32>) outs(%room : tensor<7x7xf32>) -> tensor<7x7xf32>
  %y = linalg.matmul ins(%p, %x : tensor<7x7xf32>, tensor<7x4xf32>) outs(%x : tensor<7x4xf32>) -> tensor<7x4xf32>
  return %y : tensor<7x4xf32>
}

// -----

// expected-error @+1 {{braid.skip_padding must have no value, or an array<i64> of numbers of results}}
func.func @no_such_result(%x: f32) -> f32 attributes {braid.skip_padding = array<i64: 1>} {
  return %x : f32
}
