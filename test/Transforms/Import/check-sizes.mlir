// A check that can be proved is left out, and one that a loop need not repeat comes before it.
// RUN: braid-opt %s --braid-check-sizes | FileCheck %s

#each = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#loops = {indexing_maps = [#row, #each], iterator_types = ["parallel", "parallel"]}

// CHECK-LABEL: @clamped
// CHECK-NOT: cf.assert
// CHECK: return
func.func @clamped(%table: tensor<9x8xi32>, %ids: tensor<5xindex>, %y: tensor<5x8xi32>) -> tensor<5x8xi32> {
  %last = arith.constant 8 : index
  %three = arith.constant 3 : i32
  %r = linalg.generic #loops ins(%ids : tensor<5xindex>) outs(%y : tensor<5x8xi32>) {
  ^bb0(%id: index, %old: i32):
    %i = arith.minui %id, %last : index
    %j = linalg.index 1 : index
    %v = tensor.extract %table[%i, %j] : tensor<9x8xi32>
    %third = arith.divsi %v, %three : i32
    linalg.yield %third : i32
  } -> tensor<5x8xi32>
  return %r : tensor<5x8xi32>
}

// Only the index that is read from memory is checked in the body.
// CHECK-LABEL: @embedding
// CHECK: cf.assert {{.*}}dimension 1 of input 0
// CHECK: linalg.generic
// CHECK: cf.assert {{.*}}dimension 0 of input 0
// CHECK-NOT: cf.assert
// CHECK: return
func.func @embedding(%table: tensor<?x?xf32>, %ids: tensor<5xindex>, %y: tensor<5x8xf32>) -> tensor<5x8xf32> {
  %r = linalg.generic #loops ins(%ids : tensor<5xindex>) outs(%y : tensor<5x8xf32>) {
  ^bb0(%id: index, %old: f32):
    %j = linalg.index 1 : index
    %v = tensor.extract %table[%id, %j] : tensor<?x?xf32>
    linalg.yield %v : f32
  } -> tensor<5x8xf32>
  return %r : tensor<5x8xf32>
}

// CHECK-LABEL: @loops
// CHECK-DAG: cf.assert {{.*}}out of range in memref.load
// CHECK-DAG: cf.assert {{.*}}division by zero
// CHECK: scf.for
// CHECK-NOT: cf.assert
// CHECK: return
func.func @loops(%x: memref<?xi32>, %rows: index, %columns: index, %by: i32) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  scf.for %i = %zero to %rows step %one {
    %start = arith.muli %i, %columns : index
    scf.for %j = %zero to %columns step %one {
      %at = arith.addi %start, %j : index
      %v = memref.load %x[%at] : memref<?xi32>
      %part = arith.divui %v, %by : i32
      memref.store %part, %x[%at] : memref<?xi32>
    }
  }
  return
}

// CHECK-LABEL: @asserted
// CHECK: cf.assert {{.*}}"mine"
// CHECK-NOT: cf.assert
// CHECK: return
func.func @asserted(%x: tensor<4xf32>, %i: index) -> f32 {
  %four = arith.constant 4 : index
  %inside = arith.cmpi ult, %i, %four : index
  cf.assert %inside, "mine"
  %v = tensor.extract %x[%i] : tensor<4xf32>
  return %v : f32
}
