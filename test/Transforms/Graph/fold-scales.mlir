// RUN: braid-opt %s --braid-generalize --braid-recognize-softmax --braid-fold-scales \
// RUN:   | FileCheck %s
// RUN: braid-run %s --check --entry batch_norm
// RUN: braid-run %s --check --entry infinite
// RUN: braid-run %s --check --entry depthwise --seed-weights

#all = affine_map<(m, n) -> (m, n)>
#column = affine_map<(m, n) -> (n)>
#norm = {indexing_maps = [#all, #column, #column, #all], iterator_types = ["parallel", "parallel"]}

// The scales are 1 / sqrt(variance) = 2, 0.5 and 1, and the shifts -mean * scale.
// CHECK-LABEL: func @batch_norm
// CHECK-DAG: dense<{{\[}}[2.000000e+00, 1.000000e+00, 3.000000e+00], [8.000000e+00, 2.500000e+00, 6.000000e+00]]>
// CHECK-DAG: dense<[-2.000000e+00, -1.000000e+00, -3.000000e+00]>
// CHECK-COUNT-1: arith.mulf
// CHECK-NOT: {{arith.mulf|arith.divf|arith.subf}}
// CHECK: return
func.func @batch_norm(%x: tensor<5x2xf32>) -> tensor<5x3xf32> {
  %w = arith.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  %mean = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %variance = arith.constant dense<[0.25, 4.0, 1.0]> : tensor<3xf32>
  %zero = arith.constant dense<0.0> : tensor<5x3xf32>
  %y = linalg.matmul ins(%x, %w : tensor<5x2xf32>, tensor<2x3xf32>) outs(%zero : tensor<5x3xf32>) -> tensor<5x3xf32>
  %r = linalg.generic #norm ins(%y, %mean, %variance : tensor<5x3xf32>, tensor<3xf32>, tensor<3xf32>) outs(%zero : tensor<5x3xf32>) {
  ^bb0(%a: f32, %m: f32, %v: f32, %out: f32):
    %centred = arith.subf %a, %m : f32
    %deviation = math.sqrt %v : f32
    %normal = arith.divf %centred, %deviation : f32
    linalg.yield %normal : f32
  } -> tensor<5x3xf32>
  return %r : tensor<5x3xf32>
}

// A variance of zero gives infinities, which infinite weights would turn into NaN.
// CHECK-LABEL: func @infinite
// CHECK: arith.subf
// CHECK: arith.divf
func.func @infinite(%x: tensor<5x2xf32>) -> tensor<5x3xf32> {
  %w = arith.constant dense<[[1.0, 2.0, 3.0], [4.0, -5.0, 6.0]]> : tensor<2x3xf32>
  %mean = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %deviation = arith.constant dense<[0.5, 0.0, 1.0]> : tensor<3xf32>
  %zero = arith.constant dense<0.0> : tensor<5x3xf32>
  %y = linalg.matmul ins(%x, %w : tensor<5x2xf32>, tensor<2x3xf32>) outs(%zero : tensor<5x3xf32>) -> tensor<5x3xf32>
  %r = linalg.generic #norm ins(%y, %mean, %deviation : tensor<5x3xf32>, tensor<3xf32>, tensor<3xf32>) outs(%zero : tensor<5x3xf32>) {
  ^bb0(%a: f32, %m: f32, %d: f32, %out: f32):
    %centred = arith.subf %a, %m : f32
    %normal = arith.divf %centred, %d : f32
    linalg.yield %normal : f32
  } -> tensor<5x3xf32>
  return %r : tensor<5x3xf32>
}

// Scaled weights of bf16 would be rounded again.
// CHECK-LABEL: func @narrow
// CHECK-COUNT-2: arith.mulf
func.func @narrow(%x: tensor<5x2xbf16>) -> tensor<5x3xf32> {
  %w = arith.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xbf16>
  %scale = arith.constant dense<0.3> : tensor<5x3xf32>
  %zero = arith.constant dense<0.0> : tensor<5x3xf32>
  %y = linalg.matmul ins(%x, %w : tensor<5x2xbf16>, tensor<2x3xbf16>) outs(%zero : tensor<5x3xf32>) -> tensor<5x3xf32>
  %r = arith.mulf %y, %scale : tensor<5x3xf32>
  return %r : tensor<5x3xf32>
}

!image = tensor<2x3x5x4xf32>
#pixel = affine_map<(n, c, h, w) -> (n, c, h, w)>

// The channels lead the filter, one scale is zero, and the file lacks the weights.
// CHECK-LABEL: func @depthwise
// CHECK-COUNT-2: arith.mulf
func.func @depthwise(%x: tensor<2x3x7x6xf32>) -> !image {
  %w = arith.constant dense_resource<__elided__> : tensor<3x3x3xf32>
  %scale = arith.constant dense<[-1.5, 0.0, 7.0]> : tensor<3xf32>
  %zero = arith.constant dense<0.0> : !image
  %y = linalg.depthwise_conv_2d_nchw_chw ins(%x, %w : tensor<2x3x7x6xf32>, tensor<3x3x3xf32>) outs(%zero : !image) -> !image
  %r = linalg.generic {indexing_maps = [#pixel, affine_map<(n, c, h, w) -> (c)>, #pixel],
                       iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%y, %scale : !image, tensor<3xf32>) outs(%zero : !image) {
  ^bb0(%a: f32, %s: f32, %out: f32):
    %scaled = arith.mulf %s, %a : f32
    linalg.yield %scaled : f32
  } -> !image
  return %r : !image
}
