// RUN: braid-opt %s --braid-decompose | FileCheck %s --check-prefixes=CHECK,ALL --implicit-check-not=braid.
// RUN: braid-opt %s --braid-decompose=keep-chains | FileCheck %s --check-prefixes=CHECK,KEEP

// CHECK-LABEL: @softmax_in_a_chain
// ALL:           arith.maxnumf
// ALL:           math.exp
// ALL:           arith.divf
// KEEP-NEXT:     braid.chain
// KEEP-NEXT:       braid.softmax
func.func @softmax_in_a_chain(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = braid.chain -> tensor<4x8xf32> {
    %p = braid.softmax %x dimension = 1 : tensor<4x8xf32> -> tensor<4x8xf32>
    braid.yield %p : tensor<4x8xf32>
  }
  return %0 : tensor<4x8xf32>
}

// CHECK-LABEL: @pack
// CHECK:         tensor.expand_shape
// CHECK:         linalg.transpose
func.func @pack(%x: tensor<4x8xf32>, %e: tensor<2x4x4xf32>) -> tensor<2x4x4xf32> {
  %0 = linalg.pack %x outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [4] into %e
      : tensor<4x8xf32> -> tensor<2x4x4xf32>
  return %0 : tensor<2x4x4xf32>
}
