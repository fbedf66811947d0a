// The tutorial's product, with the schedule of its first step.
//
// Each step computes the product, here at a size that no tile divides.
// RUN: sed s/1024/301/g %s > %t.mlir
// RUN: sh %S/gemm_steps.sh %t.mlir 2>&1 | FileCheck %s
// CHECK-COUNT-6: check passed

!matrix = tensor<1024x1024xf32>

func.func @gemm(%a: !matrix, %b: !matrix) -> !matrix {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !matrix
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !matrix) -> !matrix
  %c = braid.chain loops = [["m", "n", "k"]]
      schedule = #braid.schedule<serial = true, products = [<lanes = n, rows = m, provider = #braid.linalg>]>
      -> !matrix {
    %product = linalg.generic {
        indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                         affine_map<(m, n, k) -> (m, n)>],
        iterator_types = ["parallel", "parallel", "reduction"]}
        ins(%a, %b : !matrix, !matrix) outs(%zeros : !matrix) {
    ^bb0(%x: f32, %y: f32, %sum: f32):
      %term = arith.mulf %x, %y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> !matrix
    braid.yield %product : !matrix
  }
  return %c : !matrix
}
