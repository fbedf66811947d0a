// DEFINE: %{opt} = braid-opt %s --braid-attach-target=target=haswell
// RUN: %{opt} --braid-expand-ukernels | FileCheck %s --check-prefixes=CHECK,VECTOR --implicit-check-not=braid.
// RUN: %{opt} --braid-expand-ukernels=provider=linalg \
// RUN:   | FileCheck %s --check-prefixes=CHECK,LINALG --implicit-check-not=braid. --implicit-check-not=vector.

// Each operand has its own type.
// CHECK-LABEL: @gemm
// VECTOR:        arith.extf {{.*}} vector<8xf16> to vector<8xf32>
// VECTOR:        vector.fma
// LINALG:        linalg.fill
// LINALG:        linalg.generic {{.*}} "reduction"
func.func @gemm(%a: memref<4x9xf32>, %b: memref<9x16xf16>, %c: memref<4x16xf32>) {
  braid.ukernel.gemm ins(%a, %b : memref<4x9xf32>, memref<9x16xf16>) outs(%c : memref<4x16xf32>)
      {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                        affine_map<(m, n, k) -> (m, n)>], lanes = 1, rows = 0}
  return
}

// The lanes are combined once for each row.
// CHECK-LABEL: @reduce
// VECTOR:        scf.for {{.*}} -> (vector<16xf32>)
// VECTOR:        vector.reduction <add>
// LINALG:        scf.for {{.*}} -> (f32)
func.func @reduce(%x: memref<4x64xf32>, %sums: memref<4xf32>, %start: f32) {
  %length = arith.constant 64 : index
  braid.ukernel.reduce ins(%x : memref<4x64xf32>) starts(%start : f32) outs(%sums : memref<4xf32>) sizes(%length) {
  ^bb0(%i: index, %j: index, %a: f32, %sofar: f32):
    %next = arith.addf %sofar, %a : f32
    braid.yield %next : f32
  } {indexing_maps = [affine_map<(i, j) -> (i, j)>], lanes = 1}
  return
}

// CHECK-LABEL: @lookups
// VECTOR:        vector.maskedload
// VECTOR:        vector.gather
// LINALG:        scf.if
// LINALG-NEXT:     memref.load %arg0
// LINALG:        memref.load %arg0
func.func @lookups(%table: memref<5xf32>, %at: memref<8xindex>, %out: memref<8xf32>, %filler: f32) {
  braid.ukernel.map ins(%at : memref<8xindex>) outs(%out : memref<8xf32>) {
  ^bb0(%i: index, %j: index):
    %near = braid.lookup %table[%i] padded [0] with %filler : memref<5xf32>
    %far = braid.lookup %table[%j] : memref<5xf32>
    %sum = arith.addf %near, %far : f32
    braid.yield %sum : f32
  } {indexing_maps = [affine_map<(i) -> (i)>]}
  return
}
