func.func @main(%a: tensor<200x136xf16>, %b: tensor<136x264xf16>, %c: tensor<200x264xf32>)
    -> tensor<200x264xf32> {
  %0 = braid.chain loops = [["m", "n", "k"]]
      schedule = #braid.schedule<parallel = [m = 128, n = 64],
          products = [<nest = [k = 64], lanes = n, provider = #braid.wgmma<stages = 5>>]>
      -> tensor<200x264xf32> {
    %1 = linalg.matmul ins(%a, %b : tensor<200x136xf16>, tensor<136x264xf16>)
        outs(%c : tensor<200x264xf32>) -> tensor<200x264xf32>
    braid.yield %1 : tensor<200x264xf32>
  }
  return %0 : tensor<200x264xf32>
}
