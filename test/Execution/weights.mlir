// RUN: braid-run %s --entry resource | FileCheck %s --check-prefix=RESOURCE
// RUN: braid-opt %s --emit-bytecode | braid-run - --entry resource | FileCheck %s --check-prefix=RESOURCE
// RESOURCE: output 0: 2x2xf32 [21, 43, 210, 430]
func.func @resource() -> tensor<2x2xf32> {
  %x = arith.constant dense<[[1.0, 10.0], [10.0, 100.0]]> : tensor<2x2xf32>
  %w = arith.constant dense_resource<one_to_four> : tensor<2x2xf32>
  %zero = arith.constant dense<0.0> : tensor<2x2xf32>
  %wt = linalg.transpose ins(%w : tensor<2x2xf32>) outs(%zero : tensor<2x2xf32>) permutation = [1, 0]
  %y = linalg.matmul ins(%x, %wt : tensor<2x2xf32>, tensor<2x2xf32>) outs(%zero : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// RUN: not braid-run %s --entry short 2>&1 | FileCheck %s --check-prefix=SHORT
func.func @short(%x: tensor<64xf32>) -> tensor<64xf32> {
  // SHORT: weights.mlir:[[@LINE+1]]:8: error: this constant needs 256 bytes, but its resource holds 16
  %w = arith.constant dense_resource<one_to_four> : tensor<64xf32>
  %y = arith.addf %x, %w : tensor<64xf32>
  return %y : tensor<64xf32>
}

// RUN: not braid-run %s --entry elided 2>&1 | FileCheck %s --check-prefix=ELIDED
// RUN: not braid-compile %s --entry elided -o %t.so 2>&1 | FileCheck %s --check-prefix=ELIDED
// RUN: braid-run %s --entry elided --seed-weights --check
// RUN: braid-compile %s --entry elided --seed-weights -o %t.so
func.func @elided(%x: tensor<5x40xf32>) -> tensor<5x40xf32> {
  // ELIDED: weights.mlir:[[@LINE+1]]:8: error: the values of this constant were elided {{.*}} --seed-weights
  %w = arith.constant dense_resource<__elided__> : tensor<40x40xf32>
  %y = linalg.matmul ins(%x, %w : tensor<5x40xf32>, tensor<40x40xf32>) outs(%x : tensor<5x40xf32>) -> tensor<5x40xf32>
  return %y : tensor<5x40xf32>
}

// Zeros and infinities are accumulators and masks, so they keep their values.
// RUN: braid-run %s --entry splats --seed-weights | FileCheck %s --check-prefixes=KEPT,SPECIAL
// RUN: braid-run %s --entry splats --seed-weights=all | FileCheck %s --check-prefixes=SEEDED,SPECIAL
// KEPT: output 0: 2xf32 [3, 3]
// SEEDED: output 0: 2xf32 [0.[[FIRST:[0-9]+]],
// SEEDED-NOT: [[FIRST]]
// SPECIAL: output 1: 2xf32 [0, 0]
// SPECIAL: output 2: 2xf32 [-inf, -inf]
func.func @splats() -> (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %weight = arith.constant dense<3.0> : tensor<2xf32>
  %zero = arith.constant dense<0.0> : tensor<2xf32>
  %mask = arith.constant dense<0xFF800000> : tensor<2xf32>
  return %weight, %zero, %mask : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
}

{-#
  dialect_resources: {
    builtin: { one_to_four: "0x040000000000803F000000400000404000008040" }
  }
#-}
