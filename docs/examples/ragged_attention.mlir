// Attention over a batch of sequences of any lengths: 8 heads of size 64.
// Sequence i is the rows from offsets[i] to offsets[i + 1].
//
// RUN: braid-run %s --sizes=300,300,300,9 --explain --check 2>&1 | FileCheck %s
// CHECK: softmax
// CHECK-NOT: one after another
// CHECK: check passed

!rows = tensor<?x8x64xf32>
!scores = tensor<8x?x?xf32>
!batch = !braid.ragged<?x8x64xf32>

func.func @ragged_attention(%q: !rows, %k: !rows, %v: !rows, %offsets: tensor<?xi32>) -> !rows {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %scale = arith.constant 0.125 : f32
  %qs = braid.ragged.from_offsets %q, %offsets : !rows, tensor<?xi32> -> !batch
  %ks = braid.ragged.from_offsets %k, %offsets : !rows, tensor<?xi32> -> !batch
  %vs = braid.ragged.from_offsets %v, %offsets : !rows, tensor<?xi32> -> !batch

  %os = braid.ragged.map ins(%qs, %ks, %vs : !batch, !batch, !batch) {
  ^bb0(%segment: index, %qi: !rows, %ki: !rows, %vi: !rows):
    %length = tensor.dim %qi, %c0 : !rows
    %square = tensor.empty(%length, %length) : !scores
    %scores0 = linalg.fill ins(%zero : f32) outs(%square : !scores) -> !scores
    %scores = linalg.contract
        indexing_maps = [affine_map<(h, m, l, k) -> (m, h, k)>,
                         affine_map<(h, m, l, k) -> (l, h, k)>,
                         affine_map<(h, m, l, k) -> (h, m, l)>]
        ins(%qi, %ki : !rows, !rows) outs(%scores0 : !scores) -> !scores
    %scales = linalg.fill ins(%scale : f32) outs(%square : !scores) -> !scores
    %scaled = arith.mulf %scores, %scales : !scores
    %weights = linalg.softmax dimension(2) ins(%scaled : !scores)
        outs(%square : !scores) -> !scores

    %empty = tensor.empty(%length) : !rows
    %out0 = linalg.fill ins(%zero : f32) outs(%empty : !rows) -> !rows
    %out = linalg.contract
        indexing_maps = [affine_map<(h, m, n, l) -> (h, m, l)>,
                         affine_map<(h, m, n, l) -> (l, h, n)>,
                         affine_map<(h, m, n, l) -> (m, h, n)>]
        ins(%weights, %vi : !scores, !rows) outs(%out0 : !rows) -> !rows
    braid.yield %out : !rows
  } -> !batch

  %rows = tensor.dim %q, %c0 : !rows
  %o = braid.ragged.to_offsets %os, %offsets sizes(%rows) : !batch, tensor<?xi32> -> !rows
  return %o : !rows
}
