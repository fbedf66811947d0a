// RUN: braid-opt %s --braid-lower-ragged=flatten=false --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not=braid.ragged

!rows = tensor<?x8xf32>
!batch = !braid.ragged<?x8xf32>

// The offsets are checked, and then the map is a loop over slices.
// CHECK-LABEL: func @each
// CHECK: "offset {} is {}, less than
// CHECK: scf.for
// CHECK: %[[SLICE:.*]] = tensor.extract_slice
// CHECK-NEXT: %[[SEGMENT:.*]] = tensor.expand_shape %[[SLICE]]
// CHECK-NEXT: linalg.softmax dimension(0) ins(%[[SEGMENT]]
func.func @each(%x: !rows, %offsets: tensor<?xi64>) -> !rows {
  %xs = braid.ragged.from_offsets %x, %offsets : !rows, tensor<?xi64> -> !batch
  %ys = braid.ragged.map ins(%xs : !batch) {
  ^bb0(%segment: index, %xi: !rows):
    %yi = linalg.softmax dimension(0) ins(%xi : !rows) outs(%xi : !rows) -> !rows
    braid.yield %yi : !rows
  } -> !batch
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !rows
  %y = braid.ragged.to_offsets %ys, %offsets sizes(%rows) : !batch, tensor<?xi64> -> !rows
  return %y : !rows
}
