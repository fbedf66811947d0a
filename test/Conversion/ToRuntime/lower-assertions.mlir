// RUN: braid-opt %s --braid-lower-assertions | FileCheck %s --implicit-check-not=.assert

// CHECK:       "lower-assertions.mlir:[[# @LINE + 7]]:3: too long
// CHECK-LABEL: func @check
// CHECK:         scf.if
// CHECK-NEXT:    } else {
// CHECK:           llvm.call @braidRtFail(
func.func @check(%size: index, %limit: index) {
  %fits = arith.cmpi ule, %size, %limit : index
  cf.assert %fits, "too long"
  return
}
