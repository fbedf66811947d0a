// RUN: braid-opt %s --braid-attach-target=target=haswell --braid-fuse-residual \
// RUN:   --braid-tile-residual -o %t
// RUN: braid-opt %t --braid-expand-ukernels --canonicalize | FileCheck %s
// A second run finds nothing to do.
// RUN: braid-opt %t --braid-tile-residual | diff %t -

// All passes over a row share one work op, and no intermediate exists whole.
// CHECK-LABEL: @softmax
// CHECK:         braid.work items({{.*}}) ins(%arg0 : {{[^)]*}}) outs({{[^)]*}}) {
// CHECK:           braid.scratch() : memref<{{[0-9]}}x1000xf32>
// CHECK:           vector.reduction <maxnumf>
// CHECK:           math.exp {{.*}} : vector<8xf32>
// CHECK:           vector.reduction <add>
// CHECK:           arith.divf {{.*}} : vector<8xf32>
// CHECK-NOT:     braid.work
func.func @softmax(%x: tensor<512x1000xf32>) -> tensor<512x1000xf32> {
  %0 = braid.softmax %x dimension = 1 : tensor<512x1000xf32> -> tensor<512x1000xf32>
  return %0 : tensor<512x1000xf32>
}

// CHECK-LABEL: @pooling_reads_its_padding_in_place
// CHECK-NOT:     tensor.pad
// CHECK:         braid.work items({{.*}}) ins(%arg0 :
// CHECK:           scf.if
// CHECK:             vector.load
// CHECK:           arith.maximumf {{.*}} : vector<16xf32>
func.func @pooling_reads_its_padding_in_place(%x: tensor<1x112x112x64xf32>) -> tensor<1x56x56x64xf32> {
  %low = arith.constant 0xFF800000 : f32
  %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
  ^bb0(%n: index, %h: index, %w: index, %c: index):
    tensor.yield %low : f32
  } : tensor<1x112x112x64xf32> to tensor<1x114x114x64xf32>
  %window = tensor.empty() : tensor<3x3xf32>
  %e = tensor.empty() : tensor<1x56x56x64xf32>
  %init = linalg.fill ins(%low : f32) outs(%e : tensor<1x56x56x64xf32>) -> tensor<1x56x56x64xf32>
  %0 = linalg.pooling_nhwc_max {strides = dense<2> : tensor<2xi64>}
      ins(%padded, %window : tensor<1x114x114x64xf32>, tensor<3x3xf32>)
      outs(%init : tensor<1x56x56x64xf32>) -> tensor<1x56x56x64xf32>
  return %0 : tensor<1x56x56x64xf32>
}

// CHECK-LABEL: @embedding_loads_whole_vectors
// CHECK-NOT:     vector.gather
// CHECK:         vector.load {{.*}} vector<8xf32>
// CHECK-NOT:     vector.gather
func.func @embedding_loads_whole_vectors(%table: tensor<1000x64xf32>, %ids: tensor<128xi64>) -> tensor<128x64xf32> {
  %e = tensor.empty() : tensor<128x64xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<128xi64>) outs(%e : tensor<128x64xf32>) {
  ^bb0(%id: i64, %out: f32):
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %r = tensor.extract %table[%row, %column] : tensor<1000x64xf32>
    linalg.yield %r : f32
  } -> tensor<128x64xf32>
  return %0 : tensor<128x64xf32>
}

// CHECK-LABEL: @small_and_constant_work
// CHECK:         braid.work {{.*}} serial constant {
// CHECK:         braid.work {{.*}} serial {
func.func @small_and_constant_work(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %e = tensor.empty() : tensor<2x2xf32>
  %0 = linalg.exp ins(%w : tensor<2x2xf32>) outs(%e : tensor<2x2xf32>) -> tensor<2x2xf32>
  %1 = linalg.add ins(%x, %0 : tensor<2x2xf32>, tensor<2x2xf32>) outs(%e : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %1 : tensor<2x2xf32>
}

// CHECK-LABEL: @dynamic_sizes_are_checked
// CHECK:         cf.assert {{.*}}dimension 0 of argument 1 must equal dimension 0 of argument 0
// CHECK:         braid.work
func.func @dynamic_sizes_are_checked(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = linalg.add ins(%x, %y : tensor<?xf32>, tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// Only part of the result is written, so the rest must come from the initial value.
// CHECK-LABEL: @diagonal_is_left_alone
// CHECK-NOT:     braid.work
// CHECK:         linalg.generic
func.func @diagonal_is_left_alone(%x: tensor<8xf32>, %init: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>],
                       iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%init : tensor<8x8xf32>) {
  ^bb0(%a: f32, %out: f32):
    linalg.yield %a : f32
  } -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
