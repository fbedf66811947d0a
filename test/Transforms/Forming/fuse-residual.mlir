// RUN: braid-opt %s --braid-fuse-residual --canonicalize | FileCheck %s

#all = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>

// CHECK-LABEL: @named_ops_fuse
// CHECK:         linalg.generic
// CHECK:           arith.addf
// CHECK-NEXT:      math.exp
// CHECK-NOT:     linalg.generic
func.func @named_ops_fuse(%x: tensor<8x64xf32>, %bias: tensor<64xf32>) -> tensor<8x64xf32> {
  %e = tensor.empty() : tensor<8x64xf32>
  %0 = linalg.broadcast ins(%bias : tensor<64xf32>) outs(%e : tensor<8x64xf32>) dimensions = [0]
  %1 = linalg.add ins(%x, %0 : tensor<8x64xf32>, tensor<8x64xf32>) outs(%e : tensor<8x64xf32>) -> tensor<8x64xf32>
  %2 = linalg.exp ins(%1 : tensor<8x64xf32>) outs(%e : tensor<8x64xf32>) -> tensor<8x64xf32>
  return %2 : tensor<8x64xf32>
}

// Fusing would compute each exponential once for every row.
// CHECK-LABEL: @no_recomputation
// CHECK:         math.exp
// CHECK:         linalg.generic
// CHECK:           arith.mulf
func.func @no_recomputation(%x: tensor<8x64xf32>, %w: tensor<64xf32>) -> tensor<8x64xf32> {
  %0 = linalg.exp ins(%w : tensor<64xf32>) outs(%w : tensor<64xf32>) -> tensor<64xf32>
  %1 = linalg.generic {indexing_maps = [#all, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %0 : tensor<8x64xf32>, tensor<64xf32>) outs(%x : tensor<8x64xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %r = arith.mulf %a, %b : f32
    linalg.yield %r : f32
  } -> tensor<8x64xf32>
  return %1 : tensor<8x64xf32>
}

// CHECK-LABEL: @constants_stay_apart
// CHECK:         math.exp
// CHECK:         linalg.generic
// CHECK:           arith.addf
func.func @constants_stay_apart(%x: tensor<3xf32>) -> tensor<3xf32> {
  %w = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %e = tensor.empty() : tensor<3xf32>
  %0 = linalg.exp ins(%w : tensor<3xf32>) outs(%e : tensor<3xf32>) -> tensor<3xf32>
  %1 = linalg.add ins(%x, %0 : tensor<3xf32>, tensor<3xf32>) outs(%e : tensor<3xf32>) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: @short_loops_merge
// CHECK:         linalg.generic {{.*}} ins(%{{.*}} : tensor<512x49xf32>)
func.func @short_loops_merge(%x: tensor<512x7x7xf32>, %init: tensor<512xf32>) -> tensor<512xf32> {
  %0 = linalg.reduce { arith.addf } ins(%x : tensor<512x7x7xf32>) outs(%init : tensor<512xf32>) dimensions = [1, 2]
  return %0 : tensor<512xf32>
}
