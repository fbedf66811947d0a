// TOSA's attention is one chain.
// RUN: braid-opt %s --braid-prepare --braid-form-chains | FileCheck %s --implicit-check-not=tosa.
// RUN: braid-run %s --entry attention --check
// CHECK-LABEL: @attention
// CHECK: braid.chain
// CHECK-NOT: braid.chain
// CHECK: braid.softmax
// CHECK-NOT: braid.chain
// CHECK: return
func.func @attention(%q: tensor<2x9x8xf32>, %k: tensor<2x21x8xf32>, %v: tensor<2x21x5xf32>) -> tensor<2x9x5xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %kt = tosa.transpose %k {perms = array<i32: 0, 2, 1>} : (tensor<2x21x8xf32>) -> tensor<2x8x21xf32>
  %s = tosa.matmul %q, %kt, %zero, %zero : (tensor<2x9x8xf32>, tensor<2x8x21xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x9x21xf32>
  %max = tosa.reduce_max %s {axis = 2 : i32} : (tensor<2x9x21xf32>) -> tensor<2x9x1xf32>
  %shifted = tosa.sub %s, %max : (tensor<2x9x21xf32>, tensor<2x9x1xf32>) -> tensor<2x9x21xf32>
  %e = tosa.exp %shifted : (tensor<2x9x21xf32>) -> tensor<2x9x21xf32>
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (tensor<2x9x21xf32>) -> tensor<2x9x1xf32>
  %inverse = tosa.reciprocal %sum : (tensor<2x9x1xf32>) -> tensor<2x9x1xf32>
  %p = tosa.mul %e, %inverse, %shift : (tensor<2x9x21xf32>, tensor<2x9x1xf32>, tensor<1xi8>) -> tensor<2x9x21xf32>
  %o = tosa.matmul %p, %v, %zero, %zero : (tensor<2x9x21xf32>, tensor<2x21x5xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x9x5xf32>
  return %o : tensor<2x9x5xf32>
}

// A padded 3 x 3 box filter over [[1, 2, 3], [4, 5, 6]], less 13, clamped at 0.
// RUN: braid-run %s --entry convolution | FileCheck %s --check-prefix=CONVOLUTION
// CONVOLUTION: output 0: 6xf32 [0, 8, 3, 0, 8, 3]
func.func @convolution() -> tensor<6xf32> {
  %x = "tosa.const"() <{values = dense<[[[[1.0], [2.0], [3.0]], [[4.0], [5.0], [6.0]]]]> : tensor<1x2x3x1xf32>}> : () -> tensor<1x2x3x1xf32>
  %w = "tosa.const"() <{values = dense<1.0> : tensor<1x3x3x1xf32>}> : () -> tensor<1x3x3x1xf32>
  %bias = "tosa.const"() <{values = dense<-13.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %y = tosa.conv2d %x, %w, %bias, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}
      : (tensor<1x2x3x1xf32>, tensor<1x3x3x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x3x1xf32>
  %relu = tosa.clamp %y {min_val = 0.0 : f32, max_val = 100.0 : f32} : (tensor<1x2x3x1xf32>) -> tensor<1x2x3x1xf32>
  %shape = tosa.const_shape {values = dense<6> : tensor<1xindex>} : () -> !tosa.shape<1>
  %flat = tosa.reshape %relu, %shape : (tensor<1x2x3x1xf32>, !tosa.shape<1>) -> tensor<6xf32>
  return %flat : tensor<6xf32>
}
