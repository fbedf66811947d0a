// Tiles one causal attention under several schedules, which replace the marker.
// DEFINE: %{schedule} =
// DEFINE: %{opt} = sed 's/@SCHEDULE@/%{schedule}/' %s > %t.mlir && \
// DEFINE:   braid-opt %t.mlir --braid-attach-target=target=skylake-avx512
// DEFINE: %{check} = braid-run %t.mlir --check
// DEFINE: %{refuse} = sed 's/@SCHEDULE@/%{schedule}/' %s | \
// DEFINE:   not braid-opt --braid-attach-target --braid-tile 2>&1 | FileCheck %s

// The scores exist only as a tile, and empty blocks are skipped.
// REDEFINE: %{schedule} = parallel = [m = 64], products = [<lanes = m, rows = l>, <nest = [l = 48], lanes = m, rows = n>]
// RUN: %{opt} --braid-tile | FileCheck %s --check-prefix=TILE --implicit-check-not=200x300
// RUN: %{check}
// TILE: braid.work
// TILE: braid.scratch() : memref<48x64xf32>
// TILE: scf.for
// TILE: scf.if
// TILE: braid.ukernel.softmax

// The mask joins the first product, and the rescaling the second.
// RUN: %{opt} --braid-tile --braid-select-ukernels | FileCheck %s --check-prefix=SELECT --implicit-check-not=linalg.
// SELECT: braid.ukernel.pack {{.*}} permutation = [1, 0]
// SELECT: scf.for
// SELECT: braid.ukernel.gemm {{.*}} epilogue
// SELECT: arith.select
// SELECT: braid.ukernel.softmax
// SELECT: braid.ukernel.gemm {{.*}} scale({{.*}} {accumulate,
// SELECT: braid.ukernel.pack {{.*}} permutation = [1, 0]

// Nothing is allocated or copied, in the kernel's loops or around them.
// RUN: %{opt} --braid-to-vector | FileCheck %s --check-prefix=VECTOR \
// RUN:   --implicit-check-not=memref.copy --implicit-check-not=linalg.
// VECTOR: vector.shuffle
// VECTOR-NOT: memref.alloc
// VECTOR: vector.fma {{.*}} vector<16xf32>
// VECTOR-NOT: memref.alloc
// RUN: %{opt} --braid-cpu-pipeline=target=skylake-avx512 | FileCheck %s --check-prefix=LLVM \
// RUN:   --implicit-check-not=malloc --implicit-check-not=memcpy --implicit-check-not=memrefCopy
// LLVM: llvm.intr.fmuladd

// A split sum leaves parts, which a second work op merges.
// REDEFINE: %{schedule} = parallel = [l = 128], products = [<lanes = k, rows = m>, <lanes = n, rows = m>]
// RUN: %{opt} --braid-tile | FileCheck %s --check-prefix=SPLIT
// RUN: %{check}
// SPLIT: braid.work {{.*}} outs({{.*}} tensor<3x200x48xf32>, tensor<3x200xf32>, tensor<3x200xf32>)
// SPLIT: braid.work {{.*}} outs({{.*}} tensor<200x40xf32>)

// Each product may have its own provider.
// REDEFINE: %{schedule} = products = [<lanes = m, rows = l, provider = #braid.linalg>, <lanes = m, rows = n, provider = #braid.vector<rows = 2, vectors = 1>>]
// RUN: %{opt} --braid-tile --braid-select-ukernels --braid-expand-ukernels | FileCheck %s --check-prefix=PROVIDER
// RUN: %{check}
// PROVIDER: linalg.generic {{.*}} "reduction"
// PROVIDER: scf.for {{.*}} -> (vector<16xf32>, vector<16xf32>) {

// REDEFINE: %{schedule} = products = [<lanes = m>, <nest = [k = 8, l = 64], lanes = m>]
// RUN: %{refuse} --check-prefix=PARTIAL
// PARTIAL: error: schedule puts loop 'k' outside loop 'l'
// PARTIAL: note: this stage needs the finished sum over 'k'

// REDEFINE: %{schedule} = products = [<lanes = m>, <nest = [l = 128, n = 16, l = 32], lanes = m>]
// RUN: %{refuse} --check-prefix=BETWEEN
// BETWEEN: error: schedule puts loop 'n' between two levels of an online softmax

// The same among many levels.
// REDEFINE: %{schedule} = parallel = [m = 64], products = [<lanes = m>, <nest = [m = 32, l = 128, n = 16, l = 32], lanes = m>]
// RUN: %{refuse} --check-prefix=BETWEEN

// The loop at fault is the outermost of many.
// REDEFINE: %{schedule} = parallel = [n = 31, m = 8], products = [<lanes = m>, <nest = [l = 32, m = 2, n = 8], lanes = n, pack_rhs = whole>]
// RUN: %{refuse} --check-prefix=SLABS
// SLABS: error: the tiles of loop 'n' do not divide each other

// REDEFINE: %{schedule} = parallel = [q = 4], products = [<lanes = m>, <lanes = m>]
// RUN: %{refuse} --check-prefix=UNKNOWN
// UNKNOWN: error: schedule names loop 'q', but the chain's loops are 'm', 'n', 'l', 'k'

// REDEFINE: %{schedule} = products = [<lanes = m>]
// RUN: %{refuse} --check-prefix=COUNT
// COUNT: error: schedule describes 1 products, but the chain has 2

// REDEFINE: %{schedule} = products = [<lanes = m>, <lanes = m, keep_halo = true>]
// RUN: %{refuse} --check-prefix=HALO
// HALO: error: there is no halo to keep

#id = affine_map<(m, l) -> (m, l)>
#out = affine_map<(i, j, k) -> (i, j)>
#lhs = affine_map<(i, j, k) -> (i, k)>
!scores = tensor<200x300xf32>

func.func @attention(%q: tensor<200x24xf32>, %k: tensor<300x24xf32>,
                     %v: tensor<300x40xf32>) -> tensor<200x40xf32> {
  %hidden = arith.constant 0xFF800000 : f32
  %zero = arith.constant 0.0 : f32
  %s0 = tensor.empty() : !scores
  %s1 = linalg.fill ins(%zero : f32) outs(%s0 : !scores) -> !scores
  %o0 = tensor.empty() : tensor<200x40xf32>
  %o1 = linalg.fill ins(%zero : f32) outs(%o0 : tensor<200x40xf32>) -> tensor<200x40xf32>
  %result = braid.chain schedule = #braid.schedule<@SCHEDULE@> -> tensor<200x40xf32> {
    %s = linalg.generic {indexing_maps = [#lhs, affine_map<(i, j, k) -> (j, k)>, #out],
                         iterator_types = ["parallel", "parallel", "reduction"]}
        ins(%q, %k : tensor<200x24xf32>, tensor<300x24xf32>) outs(%s1 : !scores) {
    ^bb0(%a: f32, %b: f32, %sum: f32):
      %product = arith.mulf %a, %b : f32
      %next = arith.addf %sum, %product : f32
      linalg.yield %next : f32
    } -> !scores
    %masked = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
        ins(%s : !scores) outs(%s0 : !scores) {
    ^bb0(%score: f32, %unused: f32):
      %query = linalg.index 0 : index
      %key = linalg.index 1 : index
      %seen = arith.cmpi sle, %key, %query : index
      %kept = arith.select %seen, %score, %hidden : f32
      linalg.yield %kept : f32
    } -> !scores
    %p = braid.softmax %masked dimension = 1 : !scores -> !scores
    %o = linalg.generic {indexing_maps = [#lhs, affine_map<(i, j, k) -> (k, j)>, #out],
                         iterator_types = ["parallel", "parallel", "reduction"]}
        ins(%p, %v : !scores, tensor<300x40xf32>) outs(%o1 : tensor<200x40xf32>) {
    ^bb0(%a: f32, %b: f32, %sum: f32):
      %product = arith.mulf %a, %b : f32
      %next = arith.addf %sum, %product : f32
      linalg.yield %next : f32
    } -> tensor<200x40xf32>
    braid.yield %o : tensor<200x40xf32>
  }
  return %result : tensor<200x40xf32>
}
