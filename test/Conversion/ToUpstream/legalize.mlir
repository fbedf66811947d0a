// RUN: braid-opt %s --braid-legalize | FileCheck %s

// CHECK-LABEL: func @vector_exp
// CHECK-NOT:     math.exp
// CHECK:         fma
func.func @vector_exp(%x: vector<8xf32>) -> vector<8xf32> {
  %0 = math.exp %x : vector<8xf32>
  return %0 : vector<8xf32>
}

// CHECK-LABEL: func @scalar_ops
// CHECK-NOT:     arith.maxnumf
// CHECK:         arith.select
// CHECK:         call @log1pf
func.func @scalar_ops(%x: f32, %y: f32) -> f32 {
  %0 = arith.maxnumf %x, %y : f32
  %1 = math.log1p %0 : f32
  return %1 : f32
}

// CHECK-LABEL: func @strided_copy
// CHECK-NEXT:    linalg.copy
func.func @strided_copy(%from: memref<4xf32, strided<[2]>>, %to: memref<4xf32>) {
  memref.copy %from, %to : memref<4xf32, strided<[2]>> to memref<4xf32>
  return
}
