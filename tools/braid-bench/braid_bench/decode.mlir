// One query for each sequence of a key-value cache.

!rows = tensor<?x8x64xf32>
!query = tensor<8x64xf32>
!scores = tensor<8x?xf32>
!ints = tensor<?xi32>
!pages = tensor<?x16x8x64xf32>
!table = tensor<?x?xi32>
!cached = !braid.ragged<?x8x64xf32>

func.func @main(%q: !rows, %k: !rows, %v: !rows, %starts: !ints, %lengths: !ints) -> !rows {
  %ks = braid.ragged.from_spans %k, %starts, %lengths : !rows, !ints, !ints -> !cached
  %vs = braid.ragged.from_spans %v, %starts, %lengths : !rows, !ints, !ints -> !cached
  %o = call @attend(%q, %ks, %vs) : (!rows, !cached, !cached) -> !rows
  return %o : !rows
}

func.func @paged(%q: !rows, %k: !pages, %v: !pages, %table: !table, %lengths: !ints) -> !rows {
  %ks = braid.ragged.from_pages %k, %table, %lengths : !pages, !table, !ints -> !cached
  %vs = braid.ragged.from_pages %v, %table, %lengths : !pages, !table, !ints -> !cached
  %o = call @attend(%q, %ks, %vs) : (!rows, !cached, !cached) -> !rows
  return %o : !rows
}

func.func private @attend(%q: !rows, %ks: !cached, %vs: !cached) -> !rows {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %scale = arith.constant 0.125 : f32
  %zeros = arith.constant dense<0.0> : !query
  %o = braid.ragged.map ins(%ks, %vs : !cached, !cached) {
  ^bb0(%segment: index, %ki: !rows, %vi: !rows):
    %qi = tensor.extract_slice %q[%segment, 0, 0] [1, 8, 64] [1, 1, 1] : !rows to !query
    %length = tensor.dim %ki, %c0 : !rows
    %empty = tensor.empty(%length) : !scores
    %scores0 = linalg.fill ins(%zero : f32) outs(%empty : !scores) -> !scores
    %scores = linalg.contract
        indexing_maps = [affine_map<(h, l, k) -> (h, k)>, affine_map<(h, l, k) -> (l, h, k)>,
                         affine_map<(h, l, k) -> (h, l)>]
        ins(%qi, %ki : !query, !rows) outs(%scores0 : !scores) -> !scores
    %scales = linalg.fill ins(%scale : f32) outs(%empty : !scores) -> !scores
    %scaled = arith.mulf %scores, %scales : !scores
    %weights = linalg.softmax dimension(1) ins(%scaled : !scores) outs(%empty : !scores) -> !scores
    %out = linalg.contract
        indexing_maps = [affine_map<(h, n, l) -> (h, l)>, affine_map<(h, n, l) -> (l, h, n)>,
                         affine_map<(h, n, l) -> (h, n)>]
        ins(%weights, %vi : !scores, !rows) outs(%zeros : !query) -> !query
    braid.yield %out : !query
  } -> !rows
  return %o : !rows
}
