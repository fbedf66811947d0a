// A transformer's encoder layer, written for one sequence and mapped over a
// batch: hidden size 512, 8 heads of 64, feed-forward size 2048. Braid runs the
// linear layers and the norms once over all rows, and attention per sequence.
//
// RUN: braid-run %s --sizes=70,6 --explain --check 2>&1 | FileCheck %s
// CHECK: softmax
// CHECK-NOT: one after another
// CHECK: check passed

!rows = tensor<?x512xf32>
!heads = tensor<?x8x64xf32>
!scores = tensor<8x?x?xf32>
!square = tensor<512x512xf32>
!vector = tensor<512xf32>
!batch = !braid.ragged<?x512xf32>
#both = affine_map<(m, n) -> (m, n)>
#column = affine_map<(m, n) -> (n)>

func.func private @linear(%x: !rows, %w: !square, %bias: !vector) -> !rows {
  %c0 = arith.constant 0 : index
  %length = tensor.dim %x, %c0 : !rows
  %empty = tensor.empty(%length) : !rows
  %y0 = linalg.broadcast ins(%bias : !vector) outs(%empty : !rows) dimensions = [0]
  %y = linalg.matmul ins(%x, %w : !rows, !square) outs(%y0 : !rows) -> !rows
  return %y : !rows
}

func.func private @project(%x: !rows, %w: !square, %bias: !vector) -> !heads {
  %c0 = arith.constant 0 : index
  %length = tensor.dim %x, %c0 : !rows
  %y = call @linear(%x, %w, %bias) : (!rows, !square, !vector) -> !rows
  %heads = tensor.expand_shape %y [[0], [1, 2]] output_shape [%length, 8, 64] : !rows into !heads
  return %heads : !heads
}

func.func private @attend(%q: !heads, %k: !heads, %v: !heads) -> !rows {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %scale = arith.constant 0.125 : f32
  %length = tensor.dim %q, %c0 : !heads
  %square = tensor.empty(%length, %length) : !scores
  %scores0 = linalg.fill ins(%zero : f32) outs(%square : !scores) -> !scores
  %scores = linalg.contract
      indexing_maps = [affine_map<(h, m, l, k) -> (m, h, k)>,
                       affine_map<(h, m, l, k) -> (l, h, k)>,
                       affine_map<(h, m, l, k) -> (h, m, l)>]
      ins(%q, %k : !heads, !heads) outs(%scores0 : !scores) -> !scores
  %scales = linalg.fill ins(%scale : f32) outs(%square : !scores) -> !scores
  %scaled = arith.mulf %scores, %scales : !scores
  %weights = linalg.softmax dimension(2) ins(%scaled : !scores) outs(%square : !scores) -> !scores
  %empty = tensor.empty(%length) : !heads
  %out0 = linalg.fill ins(%zero : f32) outs(%empty : !heads) -> !heads
  %out = linalg.contract
      indexing_maps = [affine_map<(h, m, n, l) -> (h, m, l)>,
                       affine_map<(h, m, n, l) -> (l, h, n)>,
                       affine_map<(h, m, n, l) -> (m, h, n)>]
      ins(%weights, %v : !scores, !heads) outs(%out0 : !heads) -> !heads
  %merged = tensor.collapse_shape %out [[0], [1, 2]] : !heads into !rows
  return %merged : !rows
}

func.func private @feed_forward(%x: !rows, %up: tensor<512x2048xf32>, %up_bias: tensor<2048xf32>,
    %down: tensor<2048x512xf32>, %down_bias: !vector) -> !rows {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %length = tensor.dim %x, %c0 : !rows
  %wide = tensor.empty(%length) : tensor<?x2048xf32>
  %h0 = linalg.broadcast ins(%up_bias : tensor<2048xf32>) outs(%wide : tensor<?x2048xf32>)
      dimensions = [0]
  %h = linalg.matmul ins(%x, %up : !rows, tensor<512x2048xf32>)
      outs(%h0 : tensor<?x2048xf32>) -> tensor<?x2048xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%wide : tensor<?x2048xf32>) -> tensor<?x2048xf32>
  %active = arith.maximumf %h, %zeros : tensor<?x2048xf32>
  %empty = tensor.empty(%length) : !rows
  %y0 = linalg.broadcast ins(%down_bias : !vector) outs(%empty : !rows) dimensions = [0]
  %y = linalg.matmul ins(%active, %down : tensor<?x2048xf32>, tensor<2048x512xf32>)
      outs(%y0 : !rows) -> !rows
  return %y : !rows
}

func.func private @mean(%x: !rows) -> !rows {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %share = arith.constant 0.001953125 : f32
  %length = tensor.dim %x, %c0 : !rows
  %column = tensor.empty(%length) : tensor<?xf32>
  %sum0 = linalg.fill ins(%zero : f32) outs(%column : tensor<?xf32>) -> tensor<?xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : !rows) outs(%sum0 : tensor<?xf32>) dimensions = [1]
  %shares = linalg.fill ins(%share : f32) outs(%column : tensor<?xf32>) -> tensor<?xf32>
  %mean = arith.mulf %sum, %shares : tensor<?xf32>
  %empty = tensor.empty(%length) : !rows
  %spread = linalg.broadcast ins(%mean : tensor<?xf32>) outs(%empty : !rows) dimensions = [1]
  return %spread : !rows
}

func.func private @add_and_norm(%a: !rows, %b: !rows, %gain: !vector, %bias: !vector) -> !rows {
  %epsilon = arith.constant 1.0e-5 : f32
  %x = arith.addf %a, %b : !rows
  %mean = call @mean(%x) : (!rows) -> !rows
  %centred = arith.subf %x, %mean : !rows
  %squares = arith.mulf %centred, %centred : !rows
  %variance = call @mean(%squares) : (!rows) -> !rows
  %y = linalg.generic {indexing_maps = [#both, #both, #column, #column, #both],
      iterator_types = ["parallel", "parallel"]}
      ins(%centred, %variance, %gain, %bias : !rows, !rows, !vector, !vector) outs(%x : !rows) {
  ^bb0(%value: f32, %spread: f32, %g: f32, %shift: f32, %unused: f32):
    %safe = arith.addf %spread, %epsilon : f32
    %inverse = math.rsqrt %safe : f32
    %unit = arith.mulf %value, %inverse : f32
    %scaled = arith.mulf %unit, %g : f32
    %moved = arith.addf %scaled, %shift : f32
    linalg.yield %moved : f32
  } -> !rows
  return %y : !rows
}

func.func @encoder_layer(%x: !rows, %offsets: tensor<?xi32>,
    %wq: !square, %bq: !vector, %wk: !square, %bk: !vector, %wv: !square, %bv: !vector,
    %wo: !square, %bo: !vector, %gain1: !vector, %bias1: !vector,
    %up: tensor<512x2048xf32>, %up_bias: tensor<2048xf32>,
    %down: tensor<2048x512xf32>, %down_bias: !vector, %gain2: !vector, %bias2: !vector) -> !rows {
  %xs = braid.ragged.from_offsets %x, %offsets : !rows, tensor<?xi32> -> !batch
  %ys = braid.ragged.map ins(%xs : !batch) {
  ^bb0(%segment: index, %xi: !rows):
    %q = func.call @project(%xi, %wq, %bq) : (!rows, !square, !vector) -> !heads
    %k = func.call @project(%xi, %wk, %bk) : (!rows, !square, !vector) -> !heads
    %v = func.call @project(%xi, %wv, %bv) : (!rows, !square, !vector) -> !heads
    %attended = func.call @attend(%q, %k, %v) : (!heads, !heads, !heads) -> !rows
    %mixed = func.call @linear(%attended, %wo, %bo) : (!rows, !square, !vector) -> !rows
    %h = func.call @add_and_norm(%xi, %mixed, %gain1, %bias1)
        : (!rows, !rows, !vector, !vector) -> !rows
    %fed = func.call @feed_forward(%h, %up, %up_bias, %down, %down_bias)
        : (!rows, tensor<512x2048xf32>, tensor<2048xf32>, tensor<2048x512xf32>, !vector) -> !rows
    %yi = func.call @add_and_norm(%h, %fed, %gain2, %bias2)
        : (!rows, !rows, !vector, !vector) -> !rows
    braid.yield %yi : !rows
  } -> !batch

  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !rows
  %y = braid.ragged.to_offsets %ys, %offsets sizes(%rows) : !batch, tensor<?xi32> -> !rows
  return %y : !rows
}
