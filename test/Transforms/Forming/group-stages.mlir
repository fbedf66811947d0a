// RUN: braid-opt %s --braid-group-stages | FileCheck %s

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
!matrix = tensor<8x64xf32>

// CHECK-LABEL: @passes_over_the_same_rows
// CHECK:         braid.chain -> tensor<8x64xf32> {
// CHECK:           arith.addf
// CHECK-NOT:       braid.yield
// CHECK:           arith.divf
func.func @passes_over_the_same_rows(%x: !matrix, %start: tensor<8xf32>) -> !matrix {
  %sum = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !matrix) outs(%start : tensor<8xf32>) {
  ^bb0(%a: f32, %sofar: f32):
    %r = arith.addf %a, %sofar : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  %0 = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %sum : !matrix, tensor<8xf32>) outs(%x : !matrix) {
  ^bb0(%a: f32, %b: f32, %unused: f32):
    %r = arith.divf %a, %b : f32
    linalg.yield %r : f32
  } -> !matrix
  return %0 : !matrix
}

// Each row needs the sums of all columns.
// CHECK-LABEL: @no_row_in_common
// CHECK:         braid.chain -> tensor<64xf32> {
// CHECK:         braid.chain -> tensor<8x64xf32> {
func.func @no_row_in_common(%x: !matrix, %start: tensor<64xf32>) -> !matrix {
  %sum = linalg.generic {indexing_maps = [#all, #column], iterator_types = ["reduction", "parallel"]}
      ins(%x : !matrix) outs(%start : tensor<64xf32>) {
  ^bb0(%a: f32, %sofar: f32):
    %r = arith.addf %a, %sofar : f32
    linalg.yield %r : f32
  } -> tensor<64xf32>
  %0 = linalg.generic {indexing_maps = [#all, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %sum : !matrix, tensor<64xf32>) outs(%x : !matrix) {
  ^bb0(%a: f32, %b: f32, %unused: f32):
    %r = arith.divf %a, %b : f32
    linalg.yield %r : f32
  } -> !matrix
  return %0 : !matrix
}

// CHECK-LABEL: @returned_slice_gets_a_copy
// CHECK:         %[[SLICE:.*]] = tensor.extract_slice
// CHECK:         %[[COPY:.*]] = braid.chain
// CHECK-NEXT:      linalg.generic {{.*}} ins(%[[SLICE]] :
// CHECK:         return %[[COPY]]
func.func @returned_slice_gets_a_copy(%x: !matrix) -> tensor<8x32xf32> {
  %0 = tensor.extract_slice %x[0, 0] [8, 32] [1, 2] : !matrix to tensor<8x32xf32>
  return %0 : tensor<8x32xf32>
}
