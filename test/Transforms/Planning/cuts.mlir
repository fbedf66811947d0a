// RUN: braid-opt %s --braid-attach-target="target=znver4 threads=2" \
// RUN:   --braid-form-chains --braid-plan=explain --split-input-file -o %t \
// RUN:   | FileCheck %s --check-prefix=WHY
// RUN: FileCheck %s < %t

// WHY: cuts.mlir:{{.*}}: not fused:

// The intermediate would fill the shared cache.
// CHECK-LABEL: func @large_intermediate
// CHECK: braid.chain
// CHECK-NOT: braid.chain
// WHY: chain of product, product
func.func @large_intermediate(%a: tensor<4096x32xf32>, %b: tensor<32x4096xf32>, %d: tensor<4096x32xf32>)
    -> tensor<4096x32xf32> {
  %zero = arith.constant dense<0.0> : tensor<4096x4096xf32>
  %zero1 = arith.constant dense<0.0> : tensor<4096x32xf32>
  %c = linalg.matmul ins(%a, %b : tensor<4096x32xf32>, tensor<32x4096xf32>)
      outs(%zero : tensor<4096x4096xf32>) -> tensor<4096x4096xf32>
  %e = linalg.matmul ins(%c, %d : tensor<4096x4096xf32>, tensor<4096x32xf32>)
      outs(%zero1 : tensor<4096x32xf32>) -> tensor<4096x32xf32>
  return %e : tensor<4096x32xf32>
}

// -----

// CHECK-LABEL: func @outside_user
// CHECK: %[[R:.*]]:2 = braid.chain
// CHECK-NOT: braid.chain
// CHECK: return %[[R]]#0, %[[R]]#1
// WHY: chain of product, product
func.func @outside_user(%a: tensor<1048576x32xf32>, %b: tensor<32x64xf32>, %d: tensor<64x32xf32>)
    -> (tensor<1048576x32xf32>, tensor<1048576x64xf32>) {
  %zero = arith.constant dense<0.0> : tensor<1048576x64xf32>
  %zero1 = arith.constant dense<0.0> : tensor<1048576x32xf32>
  %c = linalg.matmul ins(%a, %b : tensor<1048576x32xf32>, tensor<32x64xf32>)
      outs(%zero : tensor<1048576x64xf32>) -> tensor<1048576x64xf32>
  %e = linalg.matmul ins(%c, %d : tensor<1048576x64xf32>, tensor<64x32xf32>)
      outs(%zero1 : tensor<1048576x32xf32>) -> tensor<1048576x32xf32>
  return %e, %c : tensor<1048576x32xf32>, tensor<1048576x64xf32>
}

// -----

// The second product reads the first one's result along its other side, so the
// two users of %c agree on no loop.
// CHECK-LABEL: func @transposed_reuse
// CHECK: %[[C:.*]] = braid.chain
// CHECK: braid.chain
// CHECK: ins(%[[C]], %[[C]] :
func.func @transposed_reuse(%a: tensor<64x64xf32>)
    -> tensor<64x64xf32> {
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %c = linalg.matmul ins(%a, %a : tensor<64x64xf32>, tensor<64x64xf32>)
      outs(%zero : tensor<64x64xf32>) -> tensor<64x64xf32>
  %e = linalg.matmul ins(%c, %c : tensor<64x64xf32>, tensor<64x64xf32>)
      outs(%zero : tensor<64x64xf32>) -> tensor<64x64xf32>
  return %e : tensor<64x64xf32>
}

// -----

// CHECK-LABEL: func @long
// CHECK-COUNT-3: braid.chain
// CHECK-NOT: braid.chain
func.func @long(%x0: tensor<4096x32xf32>, %w: tensor<32x32xf32>)
    -> tensor<4096x32xf32> {
  %zero = arith.constant dense<0.0> : tensor<4096x32xf32>
  %x1 = linalg.matmul ins(%x0, %w : tensor<4096x32xf32>, tensor<32x32xf32>)
      outs(%zero : tensor<4096x32xf32>) -> tensor<4096x32xf32>
  %x2 = linalg.matmul ins(%x1, %w : tensor<4096x32xf32>, tensor<32x32xf32>)
      outs(%zero : tensor<4096x32xf32>) -> tensor<4096x32xf32>
  %x3 = linalg.matmul ins(%x2, %w : tensor<4096x32xf32>, tensor<32x32xf32>)
      outs(%zero : tensor<4096x32xf32>) -> tensor<4096x32xf32>
  %x4 = linalg.matmul ins(%x3, %w : tensor<4096x32xf32>, tensor<32x32xf32>)
      outs(%zero : tensor<4096x32xf32>) -> tensor<4096x32xf32>
  %x5 = linalg.matmul ins(%x4, %w : tensor<4096x32xf32>, tensor<32x32xf32>)
      outs(%zero : tensor<4096x32xf32>) -> tensor<4096x32xf32>
  %x6 = linalg.matmul ins(%x5, %w : tensor<4096x32xf32>, tensor<32x32xf32>)
      outs(%zero : tensor<4096x32xf32>) -> tensor<4096x32xf32>
  %x7 = linalg.matmul ins(%x6, %w : tensor<4096x32xf32>, tensor<32x32xf32>)
      outs(%zero : tensor<4096x32xf32>) -> tensor<4096x32xf32>
  %x8 = linalg.matmul ins(%x7, %w : tensor<4096x32xf32>, tensor<32x32xf32>)
      outs(%zero : tensor<4096x32xf32>) -> tensor<4096x32xf32>
  %x9 = linalg.matmul ins(%x8, %w : tensor<4096x32xf32>, tensor<32x32xf32>)
      outs(%zero : tensor<4096x32xf32>) -> tensor<4096x32xf32>
  return %x9 : tensor<4096x32xf32>
}
