// A batch of products whose three sizes all differ. The matrices of each
// operand, and those of the result, lie one after another in a vector.
//
// RUN: braid-run %s --sizes=9000,9000,5,5,5 --explain --check 2>&1 | FileCheck %s
// CHECK: chain of product
// CHECK-NOT: one after another
// CHECK: check passed

!flat = tensor<?xf32>
!sizes = tensor<?xi32>
!matrix = tensor<?x?xf32>
!matrices = !braid.ragged<?x?xf32>

func.func @varied_gemms(%a: !flat, %b: !flat, %m: !sizes, %n: !sizes, %k: !sizes) -> !flat {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %as = braid.ragged.from_flat %a, %m, %k : !flat, !sizes, !sizes -> !matrices
  %bs = braid.ragged.from_flat %b, %k, %n : !flat, !sizes, !sizes -> !matrices
  %cs = braid.ragged.map ins(%as, %bs : !matrices, !matrices) {
  ^bb0(%segment: index, %ai: !matrix, %bi: !matrix):
    %rows = tensor.dim %ai, %c0 : !matrix
    %columns = tensor.dim %bi, %c1 : !matrix
    %empty = tensor.empty(%rows, %columns) : !matrix
    %zeros = linalg.fill ins(%zero : f32) outs(%empty : !matrix) -> !matrix
    %ci = linalg.matmul ins(%ai, %bi : !matrix, !matrix) outs(%zeros : !matrix) -> !matrix
    braid.yield %ci : !matrix
  } -> !matrices
  %c, %shapes:2 = braid.ragged.to_flat %cs : !matrices -> !flat, tensor<?xi64>, tensor<?xi64>
  return %c : !flat
}
