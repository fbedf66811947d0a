// RUN: braid-opt %s --braid-form-chains | FileCheck %s
// RUN: braid-run %s --check --entry pooled
// RUN: braid-run %s --check --entry returned
// RUN: braid-run %s --check --entry joined

!image = tensor<2x9x13x11xf32>
!filter = tensor<10x9x3x3xf32>
!features = tensor<2x10x11x9xf32>
!pooled = tensor<2x10x6x5xf32>

// What lies between two convolutions has its 10 channels last, the pad too.
// CHECK-LABEL: func @pooled
// CHECK: braid.chain
// CHECK: braid.yield {{.*}} : tensor<2x11x9x10xf32>
// CHECK: tensor.pad {{.*}} low[0, 1, 0, 0] high[0, 1, 2, 0]
// CHECK: linalg.generic {{.*}} outs({{.*}} : tensor<2x6x5x10xf32>)
// CHECK: braid.chain
// CHECK: return {{.*}} : tensor<2x12x4x3xf32>
func.func @pooled(%x: !image, %w: !filter, %v: tensor<12x10x3x3xf32>) -> tensor<2x12x4x3xf32> {
  %lowest = arith.constant 0xFF800000 : f32
  %a0 = arith.constant dense<0.0> : !features
  %p0 = arith.constant dense<0xFF800000> : !pooled
  %b0 = arith.constant dense<0.0> : tensor<2x12x4x3xf32>
  %window = tensor.empty() : tensor<3x3xf32>
  %a = linalg.conv_2d_nchw_fchw ins(%x, %w : !image, !filter) outs(%a0 : !features) -> !features
  %padded = tensor.pad %a low[0, 0, 1, 0] high[0, 0, 1, 2] {
  ^bb0(%n: index, %c: index, %h: index, %k: index):
    tensor.yield %lowest : f32
  } : !features to tensor<2x10x13x11xf32>
  %p = linalg.pooling_nchw_max {strides = dense<2> : vector<2xi64>}
      ins(%padded, %window : tensor<2x10x13x11xf32>, tensor<3x3xf32>) outs(%p0 : !pooled) -> !pooled
  %b = linalg.conv_2d_nchw_fchw ins(%p, %v : !pooled, tensor<12x10x3x3xf32>)
      outs(%b0 : tensor<2x12x4x3xf32>) -> tensor<2x12x4x3xf32>
  return %b : tensor<2x12x4x3xf32>
}

// A result keeps the layout that the caller expects.
// CHECK-LABEL: func @returned
// CHECK-NOT: tensor<2x11x9x10xf32>
// CHECK: return
func.func @returned(%x: !image, %w: !filter) -> !features {
  %a0 = arith.constant dense<0.0> : !features
  %a = linalg.conv_2d_nchw_fchw ins(%x, %w : !image, !filter) outs(%a0 : !features) -> !features
  return %a : !features
}

// A slice and a concatenation follow, and cut and join the last dimension.
// CHECK-LABEL: func @joined
// CHECK: tensor.extract_slice {{.*}}[0, 0, 0, 2] [2, 11, 9, 3]
// CHECK: linalg.generic {{.*}} outs({{.*}} : tensor<2x11x9x13xf32>)
func.func @joined(%x: !image, %w: !filter, %v: tensor<12x13x3x3xf32>) -> tensor<2x12x9x7xf32> {
  %a0 = arith.constant dense<0.0> : !features
  %b0 = arith.constant dense<0.0> : tensor<2x12x9x7xf32>
  %a = linalg.conv_2d_nchw_fchw ins(%x, %w : !image, !filter) outs(%a0 : !features) -> !features
  %part = tensor.extract_slice %a[0, 2, 0, 0] [2, 3, 11, 9] [1, 1, 1, 1] : !features to tensor<2x3x11x9xf32>
  %both = tensor.concat dim(1) %part, %a : (tensor<2x3x11x9xf32>, !features) -> tensor<2x13x11x9xf32>
  %b = linalg.conv_2d_nchw_fchw ins(%both, %v : tensor<2x13x11x9xf32>, tensor<12x13x3x3xf32>)
      outs(%b0 : tensor<2x12x9x7xf32>) -> tensor<2x12x9x7xf32>
  return %b : tensor<2x12x9x7xf32>
}
