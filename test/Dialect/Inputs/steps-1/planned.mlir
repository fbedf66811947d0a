#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d0)>
#map2 = affine_map<(d0) -> (d0)>
#map3 = affine_map<(d0, d1) -> (d1)>
#map4 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map5 = affine_map<(d0, d1, d2) -> (d1, d2)>
#map6 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map7 = affine_map<(d0, d1, d2) -> (d2, d1)>
module {
  func.func @main(%arg0: tensor<90x24xf32>, %arg1: tensor<24xf32>, %arg2: tensor<24xf32>, %arg3: tensor<200x24xf32>, %arg4: tensor<200x40xf32>, %arg5: tensor<40xf32>) -> tensor<90x40xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %0 = tensor.empty() : tensor<90xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<90xf32>) -> tensor<90xf32>
    %2 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%arg0 : tensor<90x24xf32>) outs(%1 : tensor<90xf32>) {
    ^bb0(%in: f32, %out: f32):
      %14 = arith.addf %in, %out : f32
      linalg.yield %14 : f32
    } -> tensor<90xf32>
    %cst_0 = arith.constant 0.0416666679 : f32
    %3 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%2 : tensor<90xf32>) outs(%0 : tensor<90xf32>) {
    ^bb0(%in: f32, %out: f32):
      %14 = arith.mulf %in, %cst_0 : f32
      linalg.yield %14 : f32
    } -> tensor<90xf32>
    %4 = tensor.empty() : tensor<90x24xf32>
    %5 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %3 : tensor<90x24xf32>, tensor<90xf32>) outs(%4 : tensor<90x24xf32>) {
    ^bb0(%in: f32, %in_2: f32, %out: f32):
      %14 = arith.subf %in, %in_2 : f32
      linalg.yield %14 : f32
    } -> tensor<90x24xf32>
    %6 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%5 : tensor<90x24xf32>) outs(%1 : tensor<90xf32>) {
    ^bb0(%in: f32, %out: f32):
      %14 = arith.mulf %in, %in : f32
      %15 = arith.addf %14, %out : f32
      linalg.yield %15 : f32
    } -> tensor<90xf32>
    %cst_1 = arith.constant 9.99999974E-6 : f32
    %7 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%6 : tensor<90xf32>) outs(%0 : tensor<90xf32>) {
    ^bb0(%in: f32, %out: f32):
      %14 = arith.mulf %in, %cst_0 : f32
      %15 = arith.addf %14, %cst_1 : f32
      %16 = math.rsqrt %15 : f32
      linalg.yield %16 : f32
    } -> tensor<90xf32>
    %8 = linalg.generic {indexing_maps = [#map3, #map3, #map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%arg2, %arg1, %5, %7 : tensor<24xf32>, tensor<24xf32>, tensor<90x24xf32>, tensor<90xf32>) outs(%4 : tensor<90x24xf32>) {
    ^bb0(%in: f32, %in_2: f32, %in_3: f32, %in_4: f32, %out: f32):
      %14 = arith.mulf %in_3, %in_4 : f32
      %15 = arith.mulf %14, %in_2 : f32
      %16 = arith.addf %15, %in : f32
      linalg.yield %16 : f32
    } -> tensor<90x24xf32>
    %9 = tensor.empty() : tensor<90x200xf32>
    %10 = linalg.fill ins(%cst : f32) outs(%9 : tensor<90x200xf32>) -> tensor<90x200xf32>
    %11 = tensor.empty() : tensor<90x40xf32>
    %12 = linalg.fill ins(%cst : f32) outs(%11 : tensor<90x40xf32>) -> tensor<90x40xf32>
    %13 = braid.chain loops = [["m", "l", "k"], ["m", "n", "l"]] schedule = #braid.schedule<parallel = [m = 12], products = [<nest = [l = 32], lanes = l, rows = m>, <lanes = n, rows = m>]> -> tensor<90x40xf32> {
      %14 = linalg.generic {indexing_maps = [#map4, #map5, #map6], iterator_types = ["parallel", "parallel", "reduction"]} ins(%8, %arg3 : tensor<90x24xf32>, tensor<200x24xf32>) outs(%10 : tensor<90x200xf32>) {
      ^bb0(%in: f32, %in_2: f32, %out: f32):
        %18 = arith.mulf %in, %in_2 : f32
        %19 = arith.addf %out, %18 : f32
        linalg.yield %19 : f32
      } -> tensor<90x200xf32>
      %15 = braid.softmax %14 dimension = 1 : tensor<90x200xf32> -> tensor<90x200xf32>
      %16 = linalg.generic {indexing_maps = [#map4, #map7, #map6], iterator_types = ["parallel", "parallel", "reduction"]} ins(%15, %arg4 : tensor<90x200xf32>, tensor<200x40xf32>) outs(%12 : tensor<90x40xf32>) {
      ^bb0(%in: f32, %in_2: f32, %out: f32):
        %18 = arith.mulf %in, %in_2 : f32
        %19 = arith.addf %out, %18 : f32
        linalg.yield %19 : f32
      } -> tensor<90x40xf32>
      %17 = linalg.generic {indexing_maps = [#map, #map3, #map], iterator_types = ["parallel", "parallel"]} ins(%16, %arg5 : tensor<90x40xf32>, tensor<40xf32>) outs(%11 : tensor<90x40xf32>) {
      ^bb0(%in: f32, %in_2: f32, %out: f32):
        %18 = arith.addf %in, %in_2 : f32
        %19 = arith.maximumf %18, %cst : f32
        linalg.yield %19 : f32
      } -> tensor<90x40xf32>
      braid.yield %17 : tensor<90x40xf32>
    }
    return %13 : tensor<90x40xf32>
  }
}

