// RUN: braid-opt %s --split-input-file --braid-attach-target=target=haswell --braid-raise-contractions \
// RUN:   --braid-form-chains --braid-plan=fuse=false --braid-tile --braid-select-ukernels \
// RUN:   --braid-hoist-constants --braid-bufferize > %t.mlir
// RUN: FileCheck %s < %t.mlir --implicit-check-not=memref.copy
// RUN: braid-opt %t.mlir --split-input-file --braid-to-runtime | FileCheck %s --check-prefix=OUTLINED

// All layers share one fill, but each buffer is freed after its last use.
// CHECK-LABEL: func @layers
// CHECK: %[[FIRST:.*]] = memref.alloc() {{.*}} memref<200x96xf32>
// CHECK: braid.work {{.*}} ins(%[[FIRST]],
// CHECK: memref.dealloc %[[FIRST]]
// CHECK: %[[THIRD:.*]] = memref.alloc() {{.*}} memref<200x96xf32>
// CHECK: return %[[THIRD]]

// Three equal products are one function.
// OUTLINED-LABEL: func private @layers.body
// OUTLINED-COUNT-3: constant @braid.work{{[.0-9]*}}.item
// OUTLINED: braid.ukernel.gemm
// OUTLINED-NOT: braid.ukernel.gemm
// OUTLINED: func @braid_layers(
!rows = tensor<200x96xf32>
func.func @layers(%x: !rows, %u: tensor<96x96xf32>, %v: tensor<96x96xf32>, %w: tensor<96x96xf32>) -> !rows {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !rows
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !rows) -> !rows
  %1 = linalg.matmul ins(%x, %u : !rows, tensor<96x96xf32>) outs(%zeros : !rows) -> !rows
  %2 = linalg.matmul ins(%1, %v : !rows, tensor<96x96xf32>) outs(%zeros : !rows) -> !rows
  %3 = linalg.matmul ins(%2, %w : !rows, tensor<96x96xf32>) outs(%zeros : !rows) -> !rows
  return %3 : !rows
}

// -----

// A product that overwrites a buffer is computed in it.
// CHECK-LABEL: func @overwrite
// CHECK: braid.work {{.*}} outs(%arg2 :
func.func @overwrite(%a: memref<40x30xf32>, %b: memref<30x50xf32>, %c: memref<40x50xf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<40x50xf32>)
  linalg.matmul ins(%a, %b : memref<40x30xf32>, memref<30x50xf32>) outs(%c : memref<40x50xf32>)
  return
}

// -----

// Work on constants moves to the initialiser, and writes straight to a global.
// CHECK-LABEL: func @hoisted
// CHECK-NOT: braid.work
// CHECK: memref.get_global @braid.constant.0
// CHECK-LABEL: func private @braid.initialize
// CHECK: %[[KEPT:.*]] = memref.get_global @braid.constant.0
// CHECK: braid.work {{.*}} outs(%[[KEPT]] :
func.func @hoisted() -> f32 {
  %c1 = arith.constant 1 : index
  %weights = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %empty = tensor.empty() : tensor<2xf32>
  %packed = braid.work items(%c1) ins(%weights : tensor<2xf32>) outs(%empty : tensor<2xf32>) constant {
  ^bb0(%item: index, %in: memref<2xf32>, %out: memref<2xf32>):
    linalg.exp ins(%in : memref<2xf32>) outs(%out : memref<2xf32>)
  } -> tensor<2xf32>
  %last = tensor.extract %packed[%c1] : tensor<2xf32>
  return %last : f32
}
