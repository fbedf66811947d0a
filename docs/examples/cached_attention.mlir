// A few new queries meet a longer key-value cache, which is read in place.
// Each of 2 key heads serves 4 query heads. The queries are the last positions
// of their sequence, so the last query sees the last key. They are rotated here
// by the angles of their positions; the cache holds keys already rotated.
//
// RUN: braid-run %s --sizes=12,5,400,400,4,4,100,100 --explain --check 2>&1 | FileCheck %s
// CHECK: softmax
// CHECK-NOT: one after another
// CHECK: check passed

!queries = tensor<?x2x4x64xf32>
!keys = tensor<?x2x64xf32>
!angles = tensor<?x32xf32>
!scores = tensor<2x4x?x?xf32>
!ints = tensor<?xi32>
!new = !braid.ragged<?x2x4x64xf32>
!cached = !braid.ragged<?x2x64xf32>
#all = affine_map<(a, b, c, d) -> (a, b, c, d)>

func.func @cached_attention(%q: !queries, %offsets: !ints, %k: !keys, %v: !keys,
    %starts: !ints, %lengths: !ints, %cos: !angles, %sin: !angles) -> !queries {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %zero = arith.constant 0.0 : f32
  %scale = arith.constant 0.125 : f32
  %hidden = arith.constant 0xFF800000 : f32
  %qs = braid.ragged.from_offsets %q, %offsets typical = [4] : !queries, !ints -> !new
  %ks = braid.ragged.from_spans %k, %starts, %lengths : !keys, !ints, !ints -> !cached
  %vs = braid.ragged.from_spans %v, %starts, %lengths : !keys, !ints, !ints -> !cached

  %os = braid.ragged.map ins(%qs, %ks, %vs : !new, !cached, !cached) {
  ^bb0(%segment: index, %qi: !queries, %ki: !keys, %vi: !keys):
    %count = tensor.dim %qi, %c0 : !queries
    %length = tensor.dim %ki, %c0 : !keys
    %past = arith.subi %length, %count : index
    %empty = tensor.empty(%count) : !queries

    // Feature i and feature i + 32 turn together.
    %rotated = linalg.generic {indexing_maps = [#all, #all],
        iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
        ins(%qi : !queries) outs(%empty : !queries) {
    ^bb0(%x: f32, %unused: f32):
      %m = linalg.index 0 : index
      %group = linalg.index 1 : index
      %member = linalg.index 2 : index
      %feature = linalg.index 3 : index
      %ahead = arith.addi %past, %m : index
      %position = arith.maxsi %ahead, %c0 : index
      %pair = arith.remui %feature, %c32 : index
      %partner = arith.xori %feature, %c32 : index
      %y = tensor.extract %qi[%m, %group, %member, %partner] : !queries
      %c = tensor.extract %cos[%position, %pair] : !angles
      %s = tensor.extract %sin[%position, %pair] : !angles
      %first = arith.cmpi ult, %feature, %c32 : index
      %minus = arith.negf %s : f32
      %signed = arith.select %first, %minus, %s : f32
      %along = arith.mulf %x, %c : f32
      %across = arith.mulf %y, %signed : f32
      %sum = arith.addf %along, %across : f32
      linalg.yield %sum : f32
    } -> !queries

    %square = tensor.empty(%count, %length) : !scores
    %scores0 = linalg.fill ins(%zero : f32) outs(%square : !scores) -> !scores
    %scores = linalg.contract
        indexing_maps = [affine_map<(g, h, m, l, k) -> (m, g, h, k)>,
                         affine_map<(g, h, m, l, k) -> (l, g, k)>,
                         affine_map<(g, h, m, l, k) -> (g, h, m, l)>]
        ins(%rotated, %ki : !queries, !keys) outs(%scores0 : !scores) -> !scores
    %masked = linalg.generic {indexing_maps = [#all, #all],
        iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
        ins(%scores : !scores) outs(%square : !scores) {
    ^bb0(%score: f32, %unused: f32):
      %m = linalg.index 2 : index
      %l = linalg.index 3 : index
      %position = arith.addi %past, %m : index
      %seen = arith.cmpi sle, %l, %position : index
      %scaled = arith.mulf %score, %scale : f32
      %kept = arith.select %seen, %scaled, %hidden : f32
      linalg.yield %kept : f32
    } -> !scores
    %weights = linalg.softmax dimension(3) ins(%masked : !scores)
        outs(%square : !scores) -> !scores

    %out0 = linalg.fill ins(%zero : f32) outs(%empty : !queries) -> !queries
    %out = linalg.contract
        indexing_maps = [affine_map<(g, h, m, n, l) -> (g, h, m, l)>,
                         affine_map<(g, h, m, n, l) -> (l, g, n)>,
                         affine_map<(g, h, m, n, l) -> (m, g, h, n)>]
        ins(%weights, %vi : !scores, !keys) outs(%out0 : !queries) -> !queries
    braid.yield %out : !queries
  } -> !new

  %rows = tensor.dim %q, %c0 : !queries
  %o = braid.ragged.to_offsets %os, %offsets sizes(%rows) : !new, !ints -> !queries
  return %o : !queries
}
