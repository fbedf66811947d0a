// RUN: braid-opt %s --braid-attach-target=target=sm_90a --braid-form-chains --braid-plan -o %t
// RUN: FileCheck %s < %t
// RUN: braid-opt %t --braid-plan | diff %t -
// RUN: braid-opt %s --braid-attach-target=target=sm_80 --braid-form-chains --braid-plan=tf32 \
// RUN:   | FileCheck %s --check-prefix=TF32 --implicit-check-not=wgmma

// CHECK-LABEL: func @aligned
// CHECK: #braid.wgmma<
func.func @aligned(%a: tensor<2048x1024xf16>, %b: tensor<1024x2048xf16>,
                   %c: tensor<2048x2048xf32>) -> tensor<2048x2048xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<2048x1024xf16>, tensor<1024x2048xf16>)
      outs(%c : tensor<2048x2048xf32>) -> tensor<2048x2048xf32>
  return %0 : tensor<2048x2048xf32>
}

// The copy engine takes only rows that are a multiple of 16 bytes apart, and
// nothing else can serve a cluster.
// CHECK-LABEL: func @unaligned
// CHECK-NOT: cluster
func.func @unaligned(%a: tensor<2048x1023xf16>, %b: tensor<1023x2048xf16>,
                     %c: tensor<2048x2048xf32>) -> tensor<2048x2048xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<2048x1023xf16>, tensor<1023x2048xf16>)
      outs(%c : tensor<2048x2048xf32>) -> tensor<2048x2048xf32>
  return %0 : tensor<2048x2048xf32>
}

// Too few blocks to fill the chip share the sum.
// CHECK-LABEL: func @deep
// CHECK: parallel = [k = {{[0-9]+}}, m =
// CHECK-NOT: tf32
// TF32-LABEL: func @deep
// TF32: tf32 = true
func.func @deep(%a: tensor<32x65536xf32>, %b: tensor<65536x32xf32>,
                %c: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<32x65536xf32>, tensor<65536x32xf32>)
      outs(%c : tensor<32x32xf32>) -> tensor<32x32xf32>
  return %0 : tensor<32x32xf32>
}

// Few rows get a plan of their own.
// CHECK-LABEL: func @dynamic
// CHECK: scf.if
// CHECK: braid.chain
// CHECK: else
// CHECK: braid.chain
func.func @dynamic(%a: tensor<?x1024xf16>, %b: tensor<1024x1024xf16>,
                   %c: tensor<?x1024xf32>) -> tensor<?x1024xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<?x1024xf16>, tensor<1024x1024xf16>)
      outs(%c : tensor<?x1024xf32>) -> tensor<?x1024xf32>
  return %0 : tensor<?x1024xf32>
}
