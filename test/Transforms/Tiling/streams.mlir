// A product fetches the next block of a packed operand, if there is one.

// DEFINE: %{tile} = braid-opt --braid-attach-target=target=haswell --braid-tile
// RUN: sed 's/TILES/m = 16, n = 16/' %s | %{tile} | FileCheck %s --check-prefix=SLABS
// RUN: sed 's/TILES/m = 16/' %s | %{tile} | FileCheck %s --check-prefix=ONE

// SLABS: braid.ukernel.gemm {{.*}}streamed = 1
// ONE: braid.ukernel.gemm
// ONE-NOT: streamed
func.func @product(%x: tensor<64x32xf32>, %w: tensor<32x64xf32>) -> tensor<64x64xf32> {
  %zeros = arith.constant dense<0.0> : tensor<64x64xf32>
  %y = braid.chain loops = [["m", "n", "k"]] schedule = #braid.schedule<parallel = [TILES],
      products = [<lanes = n, rows = m, pack_rhs = whole>]> -> tensor<64x64xf32> {
    %p = linalg.generic {indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                                          affine_map<(m, n, k) -> (k, n)>,
                                          affine_map<(m, n, k) -> (m, n)>],
                         iterator_types = ["parallel", "parallel", "reduction"]}
        ins(%x, %w : tensor<64x32xf32>, tensor<32x64xf32>) outs(%zeros : tensor<64x64xf32>) {
    ^bb0(%a: f32, %b: f32, %sum: f32):
      %product = arith.mulf %a, %b : f32
      %next = arith.addf %sum, %product : f32
      linalg.yield %next : f32
    } -> tensor<64x64xf32>
    braid.yield %p : tensor<64x64xf32>
  }
  return %y : tensor<64x64xf32>
}
