// A chain without a product takes a schedule as any other does.
// DEFINE: %{schedule} =
// DEFINE: %{write} = sed 's/@SCHEDULE@/%{schedule}/' %s > %t.mlir
// DEFINE: %{tile} = braid-opt %t.mlir --braid-attach-target=target=haswell --braid-tile

// REDEFINE: %{schedule} = parallel = [i = 6]
// RUN: %{write} && %{tile} | FileCheck %s --check-prefix=ROWS && braid-run %t.mlir --check
// ROWS: braid.scratch() : memref<6xf32>
// ROWS: braid.ukernel.reduce
// ROWS: lanes = 1
// ROWS: braid.ukernel.map

// With vectors down the columns, the block is turned and turned back.
// REDEFINE: %{schedule} = parallel = [i = 16, j = 9], lanes = [i], serial = true
// RUN: %{write} && %{tile} | FileCheck %s --check-prefix=COLUMNS && braid-run %t.mlir --check
// COLUMNS: braid.work {{.*}} serial
// COLUMNS: braid.ukernel.reduce
// COLUMNS: lanes = 0
// COLUMNS: braid.ukernel.map
// COLUMNS: braid.ukernel.pack {{.*}} permutation = [1, 0]

// REDEFINE: %{schedule} = parallel = [r = 8]
// RUN: %{write} && not %{tile} 2>&1 | FileCheck %s --check-prefix=FOLDED
// FOLDED: error: schedule gives loop 'r' to a stage that does not have it

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
!matrix = tensor<37x45xf32>

func.func @below_the_maximum(%x: !matrix, %start: tensor<37xf32>) -> !matrix {
  %0 = braid.chain loops = [["i", "r"], ["i", "j"]] schedule = #braid.schedule<@SCHEDULE@> -> !matrix {
    %max = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
        ins(%x : !matrix) outs(%start : tensor<37xf32>) {
    ^bb0(%a: f32, %sofar: f32):
      %r = arith.maximumf %a, %sofar : f32
      linalg.yield %r : f32
    } -> tensor<37xf32>
    %y = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
        ins(%x, %max : !matrix, tensor<37xf32>) outs(%x : !matrix) {
    ^bb0(%a: f32, %b: f32, %unused: f32):
      %r = arith.subf %a, %b : f32
      linalg.yield %r : f32
    } -> !matrix
    braid.yield %y : !matrix
  }
  return %0 : !matrix
}
