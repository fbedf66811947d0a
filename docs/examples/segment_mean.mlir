// The mean of each sequence's rows in a padded batch, as sentence embeddings
// pool them. The padding is never read, and an empty sequence gives zeros.
//
// RUN: braid-run %s --sizes=7,40,7 --check 2>&1 | FileCheck %s
// CHECK-NOT: one after another
// CHECK: check passed

!rows = tensor<?x384xf32>
!row = tensor<384xf32>

func.func @segment_mean(%x: tensor<?x?x384xf32>, %lengths: tensor<?xi64>) -> !rows {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !row
  %xs = braid.ragged.from_padded %x, %lengths
      : tensor<?x?x384xf32>, tensor<?xi64> -> !braid.ragged<?x384xf32>
  %means = braid.ragged.map ins(%xs : !braid.ragged<?x384xf32>) {
  ^bb0(%segment: index, %xi: !rows):
    %sum = linalg.reduce { arith.addf } ins(%xi : !rows) outs(%zeros : !row) dimensions = [0]
    %length = tensor.dim %xi, %c0 : !rows
    %some = arith.maxsi %length, %c1 : index
    %whole = arith.index_cast %some : index to i64
    %count = arith.sitofp %whole : i64 to f32
    %counts = linalg.fill ins(%count : f32) outs(%zeros : !row) -> !row
    %mean = arith.divf %sum, %counts : !row
    braid.yield %mean : !row
  } -> !rows
  return %means : !rows
}
