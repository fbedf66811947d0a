#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d0, 0)>
#map2 = affine_map<(d0, d1) -> (d1)>
#map3 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map4 = affine_map<(d0, d1, d2) -> (d1, d2)>
#map5 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map6 = affine_map<(d0, d1, d2) -> (d2, d1)>
module {
  func.func @main(%arg0: tensor<90x24xf32>, %arg1: tensor<24xf32>, %arg2: tensor<24xf32>, %arg3: tensor<200x24xf32>, %arg4: tensor<200x40xf32>, %arg5: tensor<40xf32>) -> tensor<90x40xf32> {
    %0 = tensor.empty() : tensor<90x1xf32>
    %cst = arith.constant 0.000000e+00 : f32
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<90x1xf32>) -> tensor<90x1xf32>
    %2 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%arg0 : tensor<90x24xf32>) outs(%1 : tensor<90x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %34 = arith.addf %in, %out : f32
      linalg.yield %34 : f32
    } -> tensor<90x1xf32>
    %cst_0 = arith.constant 0.0416666679 : f32
    %3 = tensor.empty() : tensor<90x1xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%2 : tensor<90x1xf32>) outs(%3 : tensor<90x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %34 = arith.mulf %in, %cst_0 : f32
      linalg.yield %34 : f32
    } -> tensor<90x1xf32>
    %5 = tensor.empty() : tensor<90x24xf32>
    %6 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %4 : tensor<90x24xf32>, tensor<90x1xf32>) outs(%5 : tensor<90x24xf32>) {
    ^bb0(%in: f32, %in_7: f32, %out: f32):
      %34 = arith.subf %in, %in_7 : f32
      linalg.yield %34 : f32
    } -> tensor<90x24xf32>
    %7 = tensor.empty() : tensor<90x24xf32>
    %8 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%6, %6 : tensor<90x24xf32>, tensor<90x24xf32>) outs(%7 : tensor<90x24xf32>) {
    ^bb0(%in: f32, %in_7: f32, %out: f32):
      %34 = arith.mulf %in, %in_7 : f32
      linalg.yield %34 : f32
    } -> tensor<90x24xf32>
    %9 = tensor.empty() : tensor<90x1xf32>
    %cst_1 = arith.constant 0.000000e+00 : f32
    %10 = linalg.fill ins(%cst_1 : f32) outs(%9 : tensor<90x1xf32>) -> tensor<90x1xf32>
    %11 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%8 : tensor<90x24xf32>) outs(%10 : tensor<90x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %34 = arith.addf %in, %out : f32
      linalg.yield %34 : f32
    } -> tensor<90x1xf32>
    %cst_2 = arith.constant 0.0416666679 : f32
    %12 = tensor.empty() : tensor<90x1xf32>
    %13 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%11 : tensor<90x1xf32>) outs(%12 : tensor<90x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %34 = arith.mulf %in, %cst_2 : f32
      linalg.yield %34 : f32
    } -> tensor<90x1xf32>
    %cst_3 = arith.constant 9.99999974E-6 : f32
    %14 = tensor.empty() : tensor<90x1xf32>
    %15 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%13 : tensor<90x1xf32>) outs(%14 : tensor<90x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %34 = arith.addf %in, %cst_3 : f32
      %35 = math.rsqrt %34 : f32
      linalg.yield %35 : f32
    } -> tensor<90x1xf32>
    %16 = tensor.empty() : tensor<90x24xf32>
    %17 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%6, %15 : tensor<90x24xf32>, tensor<90x1xf32>) outs(%16 : tensor<90x24xf32>) {
    ^bb0(%in: f32, %in_7: f32, %out: f32):
      %34 = arith.mulf %in, %in_7 : f32
      linalg.yield %34 : f32
    } -> tensor<90x24xf32>
    %18 = tensor.empty() : tensor<90x24xf32>
    %19 = linalg.generic {indexing_maps = [#map, #map2, #map], iterator_types = ["parallel", "parallel"]} ins(%17, %arg1 : tensor<90x24xf32>, tensor<24xf32>) outs(%18 : tensor<90x24xf32>) {
    ^bb0(%in: f32, %in_7: f32, %out: f32):
      %34 = arith.mulf %in, %in_7 : f32
      linalg.yield %34 : f32
    } -> tensor<90x24xf32>
    %20 = tensor.empty() : tensor<90x24xf32>
    %21 = linalg.generic {indexing_maps = [#map, #map2, #map], iterator_types = ["parallel", "parallel"]} ins(%19, %arg2 : tensor<90x24xf32>, tensor<24xf32>) outs(%20 : tensor<90x24xf32>) {
    ^bb0(%in: f32, %in_7: f32, %out: f32):
      %34 = arith.addf %in, %in_7 : f32
      linalg.yield %34 : f32
    } -> tensor<90x24xf32>
    %22 = tensor.empty() : tensor<90x200xf32>
    %cst_4 = arith.constant 0.000000e+00 : f32
    %23 = linalg.fill ins(%cst_4 : f32) outs(%22 : tensor<90x200xf32>) -> tensor<90x200xf32>
    %24 = linalg.generic {indexing_maps = [#map3, #map4, #map5], iterator_types = ["parallel", "parallel", "reduction"]} ins(%21, %arg3 : tensor<90x24xf32>, tensor<200x24xf32>) outs(%23 : tensor<90x200xf32>) {
    ^bb0(%in: f32, %in_7: f32, %out: f32):
      %34 = arith.mulf %in, %in_7 : f32
      %35 = arith.addf %out, %34 : f32
      linalg.yield %35 : f32
    } -> tensor<90x200xf32>
    %25 = tensor.empty() : tensor<90x200xf32>
    %26 = linalg.softmax dimension(1) ins(%24 : tensor<90x200xf32>) outs(%25 : tensor<90x200xf32>) -> tensor<90x200xf32>
    %27 = tensor.empty() : tensor<90x40xf32>
    %cst_5 = arith.constant 0.000000e+00 : f32
    %28 = linalg.fill ins(%cst_5 : f32) outs(%27 : tensor<90x40xf32>) -> tensor<90x40xf32>
    %29 = linalg.generic {indexing_maps = [#map3, #map6, #map5], iterator_types = ["parallel", "parallel", "reduction"]} ins(%26, %arg4 : tensor<90x200xf32>, tensor<200x40xf32>) outs(%28 : tensor<90x40xf32>) {
    ^bb0(%in: f32, %in_7: f32, %out: f32):
      %34 = arith.mulf %in, %in_7 : f32
      %35 = arith.addf %out, %34 : f32
      linalg.yield %35 : f32
    } -> tensor<90x40xf32>
    %30 = tensor.empty() : tensor<90x40xf32>
    %31 = linalg.generic {indexing_maps = [#map, #map2, #map], iterator_types = ["parallel", "parallel"]} ins(%29, %arg5 : tensor<90x40xf32>, tensor<40xf32>) outs(%30 : tensor<90x40xf32>) {
    ^bb0(%in: f32, %in_7: f32, %out: f32):
      %34 = arith.addf %in, %in_7 : f32
      linalg.yield %34 : f32
    } -> tensor<90x40xf32>
    %cst_6 = arith.constant 0.000000e+00 : f32
    %32 = tensor.empty() : tensor<90x40xf32>
    %33 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%31 : tensor<90x40xf32>) outs(%32 : tensor<90x40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %34 = arith.maximumf %in, %cst_6 : f32
      linalg.yield %34 : f32
    } -> tensor<90x40xf32>
    return %33 : tensor<90x40xf32>
  }
}

