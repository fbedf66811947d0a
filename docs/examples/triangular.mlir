// Lower triangular matrices, whose zeros cost next to nothing.
//
// RUN: braid-run %s --entry=matmul --sizes=90,90,90,33,5 --explain --check 2>&1 | FileCheck %s
// RUN: braid-run %s --entry=add --sizes=500,500,9 --check
// CHECK: chain of
// CHECK-NOT: one after another
// CHECK: check passed

!matrix = tensor<?x?xf32>
!bands = !braid.ragged<?x?xf32>
#both = affine_map<(m, k) -> (m, k)>

// The lower triangle of l, times b. The offsets cut l into bands of rows, and
// each band's sum ends at the diagonal.
func.func @matmul(%l: !matrix, %b: !matrix, %offsets: tensor<?xi32>) -> !matrix {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %columns = tensor.dim %b, %c1 : !matrix
  %ls = braid.ragged.from_offsets %l, %offsets typical = [96, 0]
      : !matrix, tensor<?xi32> -> !bands
  %cs = braid.ragged.map ins(%ls : !bands) {
  ^bb0(%segment: index, %band: !matrix):
    %offset = tensor.extract %offsets[%segment] : tensor<?xi32>
    %first = arith.index_cast %offset : i32 to index
    %height = tensor.dim %band, %c0 : !matrix
    %end = arith.addi %first, %height : index
    %left = tensor.extract_slice %band[0, 0] [%height, %end] [1, 1] : !matrix to !matrix
    %top = tensor.extract_slice %b[0, 0] [%end, %columns] [1, 1] : !matrix to !matrix
    %lower = linalg.generic {indexing_maps = [#both, #both], iterator_types = ["parallel", "parallel"]}
        ins(%left : !matrix) outs(%left : !matrix) {
    ^bb0(%x: f32, %unused: f32):
      %m = linalg.index 0 : index
      %k = linalg.index 1 : index
      %row = arith.addi %first, %m : index
      %inside = arith.cmpi sle, %k, %row : index
      %kept = arith.select %inside, %x, %zero : f32
      linalg.yield %kept : f32
    } -> !matrix
    %empty = tensor.empty(%height, %columns) : !matrix
    %zeros = linalg.fill ins(%zero : f32) outs(%empty : !matrix) -> !matrix
    %ci = linalg.matmul ins(%lower, %top : !matrix, !matrix) outs(%zeros : !matrix) -> !matrix
    braid.yield %ci : !matrix
  } -> !bands
  %rows = tensor.dim %l, %c0 : !matrix
  %c = braid.ragged.to_offsets %cs, %offsets sizes(%rows, %columns)
      : !bands, tensor<?xi32> -> !matrix
  return %c : !matrix
}

!packed = tensor<?xf32>
!triangle = !braid.ragged<?xf32>

// The sum of two packed triangles, whose offsets are 0, 1, 3, 6 and so on.
func.func @add(%a: !packed, %b: !packed, %offsets: tensor<?xi32>) -> !packed {
  %c0 = arith.constant 0 : index
  %as = braid.ragged.from_offsets %a, %offsets : !packed, tensor<?xi32> -> !triangle
  %bs = braid.ragged.from_offsets %b, %offsets : !packed, tensor<?xi32> -> !triangle
  %cs = braid.ragged.map ins(%as, %bs : !triangle, !triangle) {
  ^bb0(%row: index, %ai: !packed, %bi: !packed):
    %ci = arith.addf %ai, %bi : !packed
    braid.yield %ci : !packed
  } -> !triangle
  %size = tensor.dim %a, %c0 : !packed
  %c = braid.ragged.to_offsets %cs, %offsets sizes(%size) : !triangle, tensor<?xi32> -> !packed
  return %c : !packed
}
