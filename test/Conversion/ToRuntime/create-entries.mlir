// RUN: braid-opt %s --braid-attach-target=target=haswell --braid-create-entries=prefix=my_ -o %t
// RUN: FileCheck %s --implicit-check-not="braid.work items" < %t
// RUN: grep -c braid.ukernel.pack %t | FileCheck %s --check-prefix=SHARED

// CHECK-DAG: @my_twice(
// CHECK-DAG: @my_twice_sizes(
// CHECK-DAG: @my_twice_abi
// CHECK-DAG: call @braidRtRunWork

// The two equal work ops are one function.
// SHARED: {{^1$}}
func.func @twice(%x: memref<4xf32>, %y: memref<4xf32> {braid.written = true}, %z: memref<4xf32> {braid.written = true}) {
  %two = arith.constant 2 : index
  braid.work items(%two) ins(%x : memref<4xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%item: index, %in: memref<4xf32>, %out: memref<4xf32>):
    braid.ukernel.pack ins(%in : memref<4xf32>) outs(%out : memref<4xf32>) permutation = [0]
  }
  braid.work items(%two) ins(%y : memref<4xf32>) outs(%z : memref<4xf32>) {
  ^bb0(%item: index, %in: memref<4xf32>, %out: memref<4xf32>):
    braid.ukernel.pack ins(%in : memref<4xf32>) outs(%out : memref<4xf32>) permutation = [0]
  }
  return
}
