// DEFINE: %{choose} = --braid-generalize --braid-recognize-softmax --braid-choose-layouts --braid-choose-winograd
// RUN: braid-opt %s --braid-attach-target="target=haswell threads=1" %{choose} | FileCheck %s
// RUN: braid-opt %s --braid-attach-target=target=sm_80 %{choose} | FileCheck %s --check-prefix=NONE
// RUN: braid-run %s --seed-weights --entry deep --check
// RUN: braid-run %s --seed-weights --entry forced --check
// RUN: braid-run %s --seed-weights --entry forced --check --provider linalg
// RUN: braid-run %s --seed-weights --entry forced --explain --winograd=false | FileCheck %s --check-prefix=OFF
// RUN: sed 's/= false/= 0/' %s | not braid-opt --braid-attach-target %{choose} 2>&1 | FileCheck %s --check-prefix=BAD

// NONE-NOT: braid.chain
// OFF: chain of product
// BAD: error: 'braid.winograd' must be true or false

!image = tensor<1x14x14x128xf32>
!filter = tensor<3x3x128x48xf32>
!result = tensor<1x12x12x48xf32>

// CHECK-LABEL: func @deep
// CHECK: linalg.generic {{.*}} outs({{.*}} : tensor<4x4x128x48xf32>)
// CHECK: braid.chain -> tensor<6x2x6x2x48xf32>
// CHECK:   linalg.generic {{.*}} outs({{.*}} : tensor<4x4x6x6x128xf32>)
// CHECK:   linalg.generic {{.*}} outs({{.*}} : tensor<4x4x6x6x48xf32>)
// CHECK:   linalg.generic
// CHECK:     scf.if
func.func @deep(%x: !image) -> !result {
  %w = arith.constant dense_resource<deep> : !filter
  %zero = arith.constant dense<0.0> : !result
  %r = linalg.conv_2d_nhwc_hwcf ins(%x, %w : !image, !filter) outs(%zero : !result) -> !result
  return %r : !result
}

// CHECK-LABEL: func @forced
// CHECK: braid.chain -> tensor<2x2x2x3x2x5xf32>
// CHECK: tensor.extract_slice {{.*}} to tensor<2x3x5x5xf32>
func.func @forced(%x: tensor<2x5x7x3xf32>, %start: tensor<2x3x5x5xf32>) -> tensor<2x3x5x5xf32>
    attributes {braid.winograd = true} {
  %w = arith.constant dense_resource<forced> : tensor<5x3x3x3xf32>
  %r = linalg.conv_2d_nhwc_fhwc ins(%x, %w : tensor<2x5x7x3xf32>, tensor<5x3x3x3xf32>)
      outs(%start : tensor<2x3x5x5xf32>) -> tensor<2x3x5x5xf32>
  return %r : tensor<2x3x5x5xf32>
}

// CHECK-LABEL: func @refused
// CHECK-NOT: braid.chain
func.func @refused(%x: !image) -> !result attributes {braid.winograd = false} {
  %w = arith.constant dense_resource<deep> : !filter
  %zero = arith.constant dense<0.0> : !result
  %r = linalg.conv_2d_nhwc_hwcf ins(%x, %w : !image, !filter) outs(%zero : !result) -> !result
  return %r : !result
}

// A filter that may change would be transformed on every call, and a dilated one has no tiles.
// CHECK-LABEL: func @unfit
// CHECK-NOT: braid.chain
func.func @unfit(%x: !image, %given: !filter) -> (!result, tensor<1x10x10x48xf32>)
    attributes {braid.winograd = true} {
  %w = arith.constant dense_resource<deep> : !filter
  %zero = arith.constant dense<0.0> : !result
  %small = arith.constant dense<0.0> : tensor<1x10x10x48xf32>
  %r = linalg.conv_2d_nhwc_hwcf ins(%x, %given : !image, !filter) outs(%zero : !result) -> !result
  %d = linalg.conv_2d_nhwc_hwcf {dilations = dense<2> : vector<2xi64>} ins(%x, %w : !image, !filter)
      outs(%small : tensor<1x10x10x48xf32>) -> tensor<1x10x10x48xf32>
  return %r, %d : !result, tensor<1x10x10x48xf32>
}
