// Stores each sequence's attention weights as a [heads, length, length] tensor.
// The result is as long as 8 times the sum of the squared lengths.
//
// RUN: braid-run %s --sizes=100,100,6 --explain --check 2>&1 | FileCheck %s
// CHECK: softmax
// CHECK-NOT: one after another
// CHECK: check passed

!rows = tensor<?x8x64xf32>
!scores = tensor<8x?x?xf32>
!batch = !braid.ragged<?x8x64xf32>

func.func @stored_scores(%q: !rows, %k: !rows, %offsets: tensor<?xi32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %qs = braid.ragged.from_offsets %q, %offsets : !rows, tensor<?xi32> -> !batch
  %ks = braid.ragged.from_offsets %k, %offsets : !rows, tensor<?xi32> -> !batch
  %ws = braid.ragged.map ins(%qs, %ks : !batch, !batch) {
  ^bb0(%segment: index, %qi: !rows, %ki: !rows):
    %length = tensor.dim %qi, %c0 : !rows
    %square = tensor.empty(%length, %length) : !scores
    %scores0 = linalg.fill ins(%zero : f32) outs(%square : !scores) -> !scores
    %scores = linalg.contract
        indexing_maps = [affine_map<(h, m, l, k) -> (m, h, k)>,
                         affine_map<(h, m, l, k) -> (l, h, k)>,
                         affine_map<(h, m, l, k) -> (h, m, l)>]
        ins(%qi, %ki : !rows, !rows) outs(%scores0 : !scores) -> !scores
    %weights = linalg.softmax dimension(2) ins(%scores : !scores)
        outs(%square : !scores) -> !scores
    braid.yield %weights : !scores
  } -> !braid.ragged<8x?x?xf32>
  %w, %lengths:2 = braid.ragged.to_flat %ws
      : !braid.ragged<8x?x?xf32> -> tensor<?xf32>, tensor<?xi64>, tensor<?xi64>
  return %w : tensor<?xf32>
}
