#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d0)>
#map2 = affine_map<(d0) -> (d0)>
#map3 = affine_map<(d0, d1) -> (d1)>
#map4 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map5 = affine_map<(d0, d1, d2) -> (d2, d1)>
#map6 = affine_map<(d0, d1, d2) -> (d0, d1)>
module {
  func.func @main(%arg0: tensor<90x24xf32>, %arg1: tensor<24xf32>, %arg2: tensor<24xf32>, %arg3: tensor<200x24xf32>, %arg4: tensor<200x40xf32>, %arg5: tensor<40xf32>) -> tensor<90x40xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %0 = tensor.empty() : tensor<90xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<90xf32>) -> tensor<90xf32>
    %2 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%arg0 : tensor<90x24xf32>) outs(%1 : tensor<90xf32>) {
    ^bb0(%in: f32, %out: f32):
      %11 = arith.addf %in, %out : f32
      linalg.yield %11 : f32
    } -> tensor<90xf32>
    %cst_0 = arith.constant 0.0416666679 : f32
    %3 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%2 : tensor<90xf32>) outs(%0 : tensor<90xf32>) {
    ^bb0(%in: f32, %out: f32):
      %11 = arith.mulf %in, %cst_0 : f32
      linalg.yield %11 : f32
    } -> tensor<90xf32>
    %4 = tensor.empty() : tensor<90x24xf32>
    %5 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %3 : tensor<90x24xf32>, tensor<90xf32>) outs(%4 : tensor<90x24xf32>) {
    ^bb0(%in: f32, %in_2: f32, %out: f32):
      %11 = arith.subf %in, %in_2 : f32
      linalg.yield %11 : f32
    } -> tensor<90x24xf32>
    %6 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%5 : tensor<90x24xf32>) outs(%1 : tensor<90xf32>) {
    ^bb0(%in: f32, %out: f32):
      %11 = arith.mulf %in, %in : f32
      %12 = arith.addf %11, %out : f32
      linalg.yield %12 : f32
    } -> tensor<90xf32>
    %cst_1 = arith.constant 9.99999974E-6 : f32
    %7 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%6 : tensor<90xf32>) outs(%0 : tensor<90xf32>) {
    ^bb0(%in: f32, %out: f32):
      %11 = arith.mulf %in, %cst_0 : f32
      %12 = arith.addf %11, %cst_1 : f32
      %13 = math.rsqrt %12 : f32
      linalg.yield %13 : f32
    } -> tensor<90xf32>
    %8 = linalg.generic {indexing_maps = [#map3, #map3, #map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%arg2, %arg1, %5, %7 : tensor<24xf32>, tensor<24xf32>, tensor<90x24xf32>, tensor<90xf32>) outs(%4 : tensor<90x24xf32>) {
    ^bb0(%in: f32, %in_2: f32, %in_3: f32, %in_4: f32, %out: f32):
      %11 = arith.mulf %in_3, %in_4 : f32
      %12 = arith.mulf %11, %in_2 : f32
      %13 = arith.addf %12, %in : f32
      linalg.yield %13 : f32
    } -> tensor<90x24xf32>
    %c200 = arith.constant 200 : index
    %9 = tensor.empty() : tensor<90x40xf32>
    %c8 = arith.constant 8 : index
    %10 = braid.work items(%c8) ins(%arg3, %8, %arg4, %arg5 : tensor<200x24xf32>, tensor<90x24xf32>, tensor<200x40xf32>, tensor<40xf32>) outs(%9 : tensor<90x40xf32>) {
    ^bb0(%arg6: index, %arg7: memref<200x24xf32>, %arg8: memref<90x24xf32>, %arg9: memref<200x40xf32>, %arg10: memref<40xf32>, %arg11: memref<90x40xf32>):
      %11 = braid.scratch() : memref<12xf32>
      %12 = braid.scratch() : memref<12xf32>
      %13 = braid.scratch() : memref<12xf32>
      %14 = braid.scratch() : memref<24x32xf32>
      %15 = braid.scratch() : memref<12x200xf32>
      %c12 = arith.constant 12 : index
      %16 = arith.muli %arg6, %c12 : index
      %c78 = arith.constant 78 : index
      %17 = arith.cmpi sle, %16, %c78 : index
      %c6 = arith.constant 6 : index
      %18 = arith.select %17, %c12, %c6 : index
      %c0 = arith.constant 0 : index
      %c32 = arith.constant 32 : index
      scf.for %arg12 = %c0 to %c200 step %c32 {
        %c168 = arith.constant 168 : index
        %19 = arith.cmpi sle, %arg12, %c168 : index
        %c8_12 = arith.constant 8 : index
        %20 = arith.select %19, %c32, %c8_12 : index
        %subview_13 = memref.subview %arg7[%arg12, 0] [%20, 24] [1, 1] : memref<200x24xf32> to memref<?x24xf32, strided<[24, 1], offset: ?>>
        %subview_14 = memref.subview %14[0, 0] [24, %20] [1, 1] : memref<24x32xf32> to memref<24x?xf32, strided<[32, 1]>>
        braid.ukernel.pack ins(%subview_13 : memref<?x24xf32, strided<[24, 1], offset: ?>>) outs(%subview_14 : memref<24x?xf32, strided<[32, 1]>>) permutation = [1, 0] {provider = #braid.vector}
        %subview_15 = memref.subview %15[0, %arg12] [%18, %20] [1, 1] : memref<12x200xf32> to memref<?x?xf32, strided<[200, 1], offset: ?>>
        %subview_16 = memref.subview %arg8[%16, 0] [%18, 24] [1, 1] : memref<90x24xf32> to memref<?x24xf32, strided<[24, 1], offset: ?>>
        braid.ukernel.gemm ins(%subview_16, %subview_14 : memref<?x24xf32, strided<[24, 1], offset: ?>>, memref<24x?xf32, strided<[32, 1]>>) outs(%subview_15 : memref<?x?xf32, strided<[200, 1], offset: ?>>) {indexing_maps = [#map4, #map5, #map6], lanes = 1 : i64, provider = #braid.vector, rows = 0 : i64}
      }
      %cst_2 = arith.constant -3.40282347E+38 : f32
      %subview = memref.subview %13[0] [%18] [1] : memref<12xf32> to memref<?xf32, strided<[1]>>
      braid.ukernel.map outs(%subview : memref<?xf32, strided<[1]>>) {
      ^bb0(%arg12: index):
        braid.yield %cst_2 : f32
      } {indexing_maps = [], provider = #braid.vector}
      %subview_3 = memref.subview %12[0] [%18] [1] : memref<12xf32> to memref<?xf32, strided<[1]>>
      %cst_4 = arith.constant 0.000000e+00 : f32
      braid.ukernel.map outs(%subview_3 : memref<?xf32, strided<[1]>>) {
      ^bb0(%arg12: index):
        braid.yield %cst_4 : f32
      } {indexing_maps = [], provider = #braid.vector}
      %subview_5 = memref.subview %11[0] [%18] [1] : memref<12xf32> to memref<?xf32, strided<[1]>>
      %subview_6 = memref.subview %15[0, 0] [%18, 200] [1, 1] : memref<12x200xf32> to memref<?x200xf32, strided<[200, 1]>>
      braid.ukernel.softmax outs(%subview_6, %subview, %subview_3, %subview_5 : memref<?x200xf32, strided<[200, 1]>>, memref<?xf32, strided<[1]>>, memref<?xf32, strided<[1]>>, memref<?xf32, strided<[1]>>) dimension = 1 {provider = #braid.vector}
      %subview_7 = memref.subview %arg11[%16, 0] [%18, 40] [1, 1] : memref<90x40xf32> to memref<?x40xf32, strided<[40, 1], offset: ?>>
      %subview_8 = memref.subview %arg9[0, 0] [200, 40] [1, 1] : memref<200x40xf32> to memref<200x40xf32, strided<[40, 1]>>
      braid.ukernel.gemm ins(%subview_6, %subview_8 : memref<?x200xf32, strided<[200, 1]>>, memref<200x40xf32, strided<[40, 1]>>) outs(%subview_7 : memref<?x40xf32, strided<[40, 1], offset: ?>>) {indexing_maps = [#map4, #map5, #map6], lanes = 1 : i64, provider = #braid.vector, rows = 0 : i64}
      %cst_9 = arith.constant 1.000000e+00 : f32
      %cst_10 = arith.constant 0x7FC00000 : f32
      braid.ukernel.map ins(%subview_3 : memref<?xf32, strided<[1]>>) outs(%subview_5 : memref<?xf32, strided<[1]>>) {
      ^bb0(%arg12: index, %arg13: f32):
        %19 = arith.cmpf oeq, %arg13, %cst_4 : f32
        %20 = arith.divf %cst_9, %arg13 : f32
        %21 = arith.select %19, %cst_10, %20 : f32
        braid.yield %21 : f32
      } {indexing_maps = [#map2], provider = #braid.vector}
      braid.ukernel.map ins(%subview_5, %subview_7 : memref<?xf32, strided<[1]>>, memref<?x40xf32, strided<[40, 1], offset: ?>>) outs(%subview_7 : memref<?x40xf32, strided<[40, 1], offset: ?>>) {
      ^bb0(%arg12: index, %arg13: index, %arg14: f32, %arg15: f32):
        %19 = arith.mulf %arg15, %arg14 : f32
        braid.yield %19 : f32
      } {indexing_maps = [#map1, #map], provider = #braid.vector}
      %subview_11 = memref.subview %arg10[0] [40] [1] : memref<40xf32> to memref<40xf32, strided<[1]>>
      braid.ukernel.map ins(%subview_7, %subview_11 : memref<?x40xf32, strided<[40, 1], offset: ?>>, memref<40xf32, strided<[1]>>) outs(%subview_7 : memref<?x40xf32, strided<[40, 1], offset: ?>>) {
      ^bb0(%arg12: index, %arg13: index, %arg14: f32, %arg15: f32):
        %19 = arith.addf %arg14, %arg15 : f32
        %20 = arith.maximumf %19, %cst : f32
        braid.yield %20 : f32
      } {indexing_maps = [#map, #map3], provider = #braid.vector}
    } -> tensor<90x40xf32>
    return %10 : tensor<90x40xf32>
  }
}

