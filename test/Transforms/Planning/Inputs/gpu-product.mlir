func.func @main(%a: tensor<200x136xf16>, %b: tensor<136x264xf16>)
    -> tensor<200x264xf32> {
  %empty = tensor.empty() : tensor<200x264xf32>
  %start = arith.constant 0.0 : f32
  %c = linalg.fill ins(%start : f32) outs(%empty : tensor<200x264xf32>) -> tensor<200x264xf32>
  %0 = braid.chain loops = [["m", "n", "k"]]
      schedule = #braid.schedule<parallel = [m = 128, n = 64],
          products = [<nest = [k = 64], lanes = n, provider = #braid.wgmma<stages = 5>>]>
      -> tensor<200x264xf32> {
    %1 = linalg.generic {
        indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                         affine_map<(m, n, k) -> (m, n)>],
        iterator_types = ["parallel", "parallel", "reduction"]}
        ins(%a, %b : tensor<200x136xf16>, tensor<136x264xf16>) outs(%c : tensor<200x264xf32>) {
    ^bb0(%x: f16, %y: f16, %sum: f32):
      %wide_x = arith.extf %x : f16 to f32
      %wide_y = arith.extf %y : f16 to f32
      %term = arith.mulf %wide_x, %wide_y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> tensor<200x264xf32>
    braid.yield %1 : tensor<200x264xf32>
  }
  return %0 : tensor<200x264xf32>
}
