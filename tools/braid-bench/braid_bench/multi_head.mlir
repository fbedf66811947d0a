// Follows docs/examples/encoder_layer.mlir, whose types and functions it uses.

func.func @main(%x: !rows, %offsets: tensor<?xi32>, %wq: !square, %bq: !vector,
    %wk: !square, %bk: !vector, %wv: !square, %bv: !vector, %wo: !square, %bo: !vector) -> !rows {
  %xs = braid.ragged.from_offsets %x, %offsets : !rows, tensor<?xi32> -> !batch
  %ys = braid.ragged.map ins(%xs : !batch) {
  ^bb0(%segment: index, %xi: !rows):
    %q = func.call @project(%xi, %wq, %bq) : (!rows, !square, !vector) -> !heads
    %k = func.call @project(%xi, %wk, %bk) : (!rows, !square, !vector) -> !heads
    %v = func.call @project(%xi, %wv, %bv) : (!rows, !square, !vector) -> !heads
    %attended = func.call @attend(%q, %k, %v) : (!heads, !heads, !heads) -> !rows
    %yi = func.call @linear(%attended, %wo, %bo) : (!rows, !square, !vector) -> !rows
    braid.yield %yi : !rows
  } -> !batch
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !rows
  %y = braid.ragged.to_offsets %ys, %offsets sizes(%rows) : !batch, tensor<?xi32> -> !rows
  return %y : !rows
}
