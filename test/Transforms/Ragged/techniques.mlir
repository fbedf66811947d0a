// DEFINE: %{tile} = braid-opt %s --braid-attach-target="target=haswell threads=2" \
// DEFINE:   --braid-fuse-rows --braid-check-sizes --braid-tile \
// DEFINE:   --braid-select-ukernels --braid-lower-ragged
// RUN: %{tile} --canonicalize --cse -o %t
// RUN: FileCheck %s --check-prefix=PADDING < %t
// RUN: FileCheck %s --check-prefix=HEAVIEST < %t
// RUN: FileCheck %s --check-prefix=PRELUDE < %t
// RUN: FileCheck %s --check-prefix=PROOF < %t
// RUN: %{tile} --braid-expand-ukernels --canonicalize --cse | FileCheck %s --check-prefix=SPLIT
// RUN: braid-run %s --sizes=300,300,9 --check

// Loop padding rounds a segment's rows up to whole items, and storage padding
// gives the intermediate a whole tile, of which a tail is a slice.
// PADDING: %[[UP:.*]] = arith.addi %{{.*}}, %c15
// PADDING-NEXT: arith.divui %[[UP]], %c16
// PADDING: braid.work
// PADDING: %[[TILE:.*]] = braid.scratch() : memref<32x16xf32>
// PADDING: memref.subview %[[TILE]]{{.*}} to memref<?x?xf32

// Operation splitting: whole tiles run without masks, and the tail apart.
// SPLIT: braid.work
// SPLIT: vector.fma
// SPLIT-NOT: vector.masked
// SPLIT: vector.store
// SPLIT: vector.fma
// SPLIT: vector.maskedstore

// HEAVIEST-COUNT-2: braid.work {{.*}} heaviest_first

// Both maps share one table of starts and one order.
// PRELUDE: "offset {} is {}, less than
// PRELUDE-NOT: "offset {} is {}, less than
// PRELUDE: arith.bitcast
// PRELUDE: braid.work {{.*}} ins(%[[ORDER:[^,]*]],
// PRELUDE-NOT: arith.bitcast
// PRELUDE-NOT: "offset {} is {}, less than
// PRELUDE: braid.work {{.*}} ins(%[[ORDER]],

// The offsets are checked once. That proves that x and y have equal lengths and
// that every access is in bounds, so no other guard is left.
// PROOF: func @twice
// PROOF-NOT: cf.assert
// PROOF-NOT: "in segment
// PROOF: braid.work
// PROOF-NOT: assert

!rows = tensor<?x8xf32>
!square = tensor<?x?xf32>
!batch = !braid.ragged<?x8xf32>
#left = affine_map<(m, l, k) -> (m, k)>
#turned = affine_map<(m, l, k) -> (l, k)>
#out = affine_map<(m, l, k) -> (m, l)>
#right = affine_map<(m, n, l) -> (l, n)>
#scores = {indexing_maps = [#left, #turned, #out],
           iterator_types = ["parallel", "parallel", "reduction"]}
#values = {indexing_maps = [#left, #right, #out],
           iterator_types = ["parallel", "parallel", "reduction"]}
#schedule = #braid.schedule<parallel = [m = 16],
    products = [<lanes = m, rows = l>, <nest = [l = 32], lanes = m, rows = n>]>

func.func @twice(%x: !rows, %y: !rows, %offsets: tensor<?xi64>) -> !rows {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %xs = braid.ragged.from_offsets %x, %offsets : !rows, tensor<?xi64> -> !batch
  %ys = braid.ragged.from_offsets %y, %offsets : !rows, tensor<?xi64> -> !batch
  %first = braid.ragged.map ins(%xs, %ys : !batch, !batch) {
  ^bb0(%segment: index, %xi: !rows, %yi: !rows):
    %length = tensor.dim %xi, %c0 : !rows
    %square = tensor.empty(%length, %length) : !square
    %s0 = linalg.fill ins(%zero : f32) outs(%square : !square) -> !square
    %empty = tensor.empty(%length) : !rows
    %z0 = linalg.fill ins(%zero : f32) outs(%empty : !rows) -> !rows
    %zi = braid.chain loops = [["m", "l", "k"], ["m", "n", "l"]] schedule = #schedule -> !rows {
      %s = linalg.generic #scores ins(%xi, %yi : !rows, !rows) outs(%s0 : !square) {
      ^bb0(%a: f32, %b: f32, %sum: f32):
        %product = arith.mulf %a, %b : f32
        %next = arith.addf %sum, %product : f32
        linalg.yield %next : f32
      } -> !square
      %r = linalg.generic #values ins(%s, %yi : !square, !rows) outs(%z0 : !rows) {
      ^bb0(%a: f32, %b: f32, %sum: f32):
        %product = arith.mulf %a, %b : f32
        %next = arith.addf %sum, %product : f32
        linalg.yield %next : f32
      } -> !rows
      braid.yield %r : !rows
    }
    braid.yield %zi : !rows
  } -> !batch
  %second = braid.ragged.map ins(%first, %ys : !batch, !batch) {
  ^bb0(%segment: index, %xi: !rows, %yi: !rows):
    %length = tensor.dim %xi, %c0 : !rows
    %square = tensor.empty(%length, %length) : !square
    %s0 = linalg.fill ins(%zero : f32) outs(%square : !square) -> !square
    %empty = tensor.empty(%length) : !rows
    %z0 = linalg.fill ins(%zero : f32) outs(%empty : !rows) -> !rows
    %zi = braid.chain loops = [["m", "l", "k"], ["m", "n", "l"]] schedule = #schedule -> !rows {
      %s = linalg.generic #scores ins(%xi, %yi : !rows, !rows) outs(%s0 : !square) {
      ^bb0(%a: f32, %b: f32, %sum: f32):
        %product = arith.mulf %a, %b : f32
        %next = arith.addf %sum, %product : f32
        linalg.yield %next : f32
      } -> !square
      %r = linalg.generic #values ins(%s, %yi : !square, !rows) outs(%z0 : !rows) {
      ^bb0(%a: f32, %b: f32, %sum: f32):
        %product = arith.mulf %a, %b : f32
        %next = arith.addf %sum, %product : f32
        linalg.yield %next : f32
      } -> !rows
      braid.yield %r : !rows
    }
    braid.yield %zi : !rows
  } -> !batch
  %rows = tensor.dim %x, %c0 : !rows
  %z = braid.ragged.to_offsets %second, %offsets sizes(%rows) : !batch, tensor<?xi64> -> !rows
  return %z : !rows
}
