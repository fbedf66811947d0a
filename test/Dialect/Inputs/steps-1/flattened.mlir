#map = affine_map<(d0, d1, d2) -> (d0, d2)>
#map1 = affine_map<(d0, d1, d2) -> (d2, d1)>
#map2 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map3 = affine_map<(d0) -> (d0)>
#map4 = affine_map<(d0, d1) -> (d0)>
#map5 = affine_map<(d0, d1) -> (d0, d1)>
#map6 = affine_map<(d0, d1) -> (d1)>
module {
  func.func @main(%arg0: tensor<90x24xf32>, %arg1: tensor<24xf32>, %arg2: tensor<24xf32>, %arg3: tensor<200x24xf32>, %arg4: tensor<200x40xf32>, %arg5: tensor<40xf32>) -> tensor<90x40xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %c24 = arith.constant 24 : index
    %c24_0 = arith.constant 24 : index
    %c24_1 = arith.constant 24 : index
    %c24_2 = arith.constant 24 : index
    %c24_3 = arith.constant 24 : index
    %c1 = arith.constant 1 : index
    %0 = tensor.empty() : tensor<90x24xf32>
    %1 = braid.work items(%c1) ins(%arg0, %arg2, %arg1 : tensor<90x24xf32>, tensor<24xf32>, tensor<24xf32>) outs(%0 : tensor<90x24xf32>) serial {
    ^bb0(%arg6: index, %arg7: memref<90x24xf32>, %arg8: memref<24xf32>, %arg9: memref<24xf32>, %arg10: memref<90x24xf32>):
      %c90 = arith.constant 90 : index
      %c0 = arith.constant 0 : index
      %collapse_shape = memref.collapse_shape %arg7 [[0, 1]] : memref<90x24xf32> into memref<2160xf32>
      %collapse_shape_4 = memref.collapse_shape %arg10 [[0, 1]] : memref<90x24xf32> into memref<2160xf32>
      %4 = braid.scratch() : memref<90xf32>
      %5 = braid.scratch() : memref<90xf32>
      %6 = braid.scratch() : memref<90x24xf32>
      %collapse_shape_5 = memref.collapse_shape %6 [[0, 1]] : memref<90x24xf32> into memref<2160xf32>
      %7 = braid.scratch() : memref<90xf32>
      %8 = braid.scratch() : memref<90xf32>
      %c1_6 = arith.constant 1 : index
      scf.for %arg11 = %c0 to %c90 step %c1_6 {
        %cst_21 = arith.constant dense<0.000000e+00> : vector<16xf32>
        %c8_22 = arith.constant 8 : index
        %c16 = arith.constant 16 : index
        %19 = arith.muli %arg11, %c24 : index
        %20 = vector.load %collapse_shape[%19] : memref<2160xf32>, vector<16xf32>
        %21 = arith.addf %20, %cst_21 : vector<16xf32>
        %22 = arith.muli %arg11, %c24 : index
        %23 = arith.addi %22, %c16 : index
        %24 = vector.create_mask %c8_22 : vector<16xi1>
        %cst_23 = arith.constant dense<0.000000e+00> : vector<16xf32>
        %25 = vector.maskedload %collapse_shape[%23], %24, %cst_23 : memref<2160xf32>, vector<16xi1>, vector<16xf32> into vector<16xf32>
        %26 = arith.addf %25, %21 : vector<16xf32>
        %27 = vector.create_mask %c8_22 : vector<16xi1>
        %28 = arith.select %27, %26, %21 : vector<16xi1>, vector<16xf32>
        %29 = vector.reduction <add>, %28, %cst fastmath<reassoc> : vector<16xf32> into f32
        memref.store %29, %4[%arg11] : memref<90xf32>
      }
      %c2 = arith.constant 2 : index
      %c88 = arith.constant 88 : index
      %c8_7 = arith.constant 8 : index
      scf.for %arg11 = %c0 to %c88 step %c8_7 {
        %19 = vector.load %4[%arg11] : memref<90xf32>, vector<8xf32>
        %cst_21 = arith.constant dense<0.0416666679> : vector<8xf32>
        %20 = arith.mulf %19, %cst_21 : vector<8xf32>
        vector.store %20, %5[%arg11] : memref<90xf32>, vector<8xf32>
      }
      %9 = vector.create_mask %c2 : vector<8xi1>
      %cst_8 = arith.constant dense<0.000000e+00> : vector<8xf32>
      %10 = vector.maskedload %4[%c88], %9, %cst_8 : memref<90xf32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
      %cst_9 = arith.constant dense<0.0416666679> : vector<8xf32>
      %11 = arith.mulf %10, %cst_9 : vector<8xf32>
      %12 = vector.create_mask %c2 : vector<8xi1>
      vector.maskedstore %5[%c88], %12, %11 : memref<90xf32>, vector<8xi1>, vector<8xf32>
      %c0_10 = arith.constant 0 : index
      %c1_11 = arith.constant 1 : index
      scf.for %arg11 = %c0 to %c90 step %c1_11 {
        %c8_21 = arith.constant 8 : index
        scf.for %arg12 = %c0_10 to %c24_0 step %c8_21 {
          %19 = arith.muli %arg11, %c24 : index
          %20 = arith.addi %19, %arg12 : index
          %21 = vector.load %collapse_shape[%20] : memref<2160xf32>, vector<8xf32>
          %22 = memref.load %5[%arg11] : memref<90xf32>
          %23 = vector.broadcast %22 : f32 to vector<8xf32>
          %24 = arith.subf %21, %23 : vector<8xf32>
          %25 = arith.muli %arg11, %c24_1 : index
          %26 = arith.addi %25, %arg12 : index
          vector.store %24, %collapse_shape_5[%26] : memref<2160xf32>, vector<8xf32>
        }
      }
      %c1_12 = arith.constant 1 : index
      scf.for %arg11 = %c0 to %c90 step %c1_12 {
        %cst_21 = arith.constant dense<0.000000e+00> : vector<16xf32>
        %c8_22 = arith.constant 8 : index
        %c16 = arith.constant 16 : index
        %19 = arith.muli %arg11, %c24_1 : index
        %20 = vector.load %collapse_shape_5[%19] : memref<2160xf32>, vector<16xf32>
        %21 = arith.mulf %20, %20 : vector<16xf32>
        %22 = arith.addf %21, %cst_21 : vector<16xf32>
        %23 = arith.muli %arg11, %c24_1 : index
        %24 = arith.addi %23, %c16 : index
        %25 = vector.create_mask %c8_22 : vector<16xi1>
        %cst_23 = arith.constant dense<0.000000e+00> : vector<16xf32>
        %26 = vector.maskedload %collapse_shape_5[%24], %25, %cst_23 : memref<2160xf32>, vector<16xi1>, vector<16xf32> into vector<16xf32>
        %27 = arith.mulf %26, %26 : vector<16xf32>
        %28 = arith.addf %27, %22 : vector<16xf32>
        %29 = vector.create_mask %c8_22 : vector<16xi1>
        %30 = arith.select %29, %28, %22 : vector<16xi1>, vector<16xf32>
        %31 = vector.reduction <add>, %30, %cst fastmath<reassoc> : vector<16xf32> into f32
        memref.store %31, %7[%arg11] : memref<90xf32>
      }
      %c2_13 = arith.constant 2 : index
      %c88_14 = arith.constant 88 : index
      %c8_15 = arith.constant 8 : index
      scf.for %arg11 = %c0 to %c88_14 step %c8_15 {
        %19 = vector.load %7[%arg11] : memref<90xf32>, vector<8xf32>
        %cst_21 = arith.constant dense<0.0416666679> : vector<8xf32>
        %20 = arith.mulf %19, %cst_21 : vector<8xf32>
        %cst_22 = arith.constant dense<9.99999974E-6> : vector<8xf32>
        %21 = arith.addf %20, %cst_22 : vector<8xf32>
        %22 = math.rsqrt %21 : vector<8xf32>
        vector.store %22, %8[%arg11] : memref<90xf32>, vector<8xf32>
      }
      %13 = vector.create_mask %c2_13 : vector<8xi1>
      %cst_16 = arith.constant dense<0.000000e+00> : vector<8xf32>
      %14 = vector.maskedload %7[%c88_14], %13, %cst_16 : memref<90xf32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
      %cst_17 = arith.constant dense<0.0416666679> : vector<8xf32>
      %15 = arith.mulf %14, %cst_17 : vector<8xf32>
      %cst_18 = arith.constant dense<9.99999974E-6> : vector<8xf32>
      %16 = arith.addf %15, %cst_18 : vector<8xf32>
      %17 = math.rsqrt %16 : vector<8xf32>
      %18 = vector.create_mask %c2_13 : vector<8xi1>
      vector.maskedstore %8[%c88_14], %18, %17 : memref<90xf32>, vector<8xi1>, vector<8xf32>
      %c0_19 = arith.constant 0 : index
      %c1_20 = arith.constant 1 : index
      scf.for %arg11 = %c0 to %c90 step %c1_20 {
        %c8_21 = arith.constant 8 : index
        scf.for %arg12 = %c0_19 to %c24_2 step %c8_21 {
          %19 = vector.load %arg8[%arg12] : memref<24xf32>, vector<8xf32>
          %20 = vector.load %arg9[%arg12] : memref<24xf32>, vector<8xf32>
          %21 = arith.muli %arg11, %c24_1 : index
          %22 = arith.addi %21, %arg12 : index
          %23 = vector.load %collapse_shape_5[%22] : memref<2160xf32>, vector<8xf32>
          %24 = memref.load %8[%arg11] : memref<90xf32>
          %25 = vector.broadcast %24 : f32 to vector<8xf32>
          %26 = arith.mulf %23, %25 : vector<8xf32>
          %27 = arith.mulf %26, %20 : vector<8xf32>
          %28 = arith.addf %27, %19 : vector<8xf32>
          %29 = arith.muli %arg11, %c24_3 : index
          %30 = arith.addi %29, %arg12 : index
          vector.store %28, %collapse_shape_4[%30] : memref<2160xf32>, vector<8xf32>
        }
      }
    } -> tensor<90x24xf32>
    %c200 = arith.constant 200 : index
    %2 = tensor.empty() : tensor<90x40xf32>
    %c8 = arith.constant 8 : index
    %3 = braid.work items(%c8) ins(%arg3, %1, %arg4, %arg5 : tensor<200x24xf32>, tensor<90x24xf32>, tensor<200x40xf32>, tensor<40xf32>) outs(%2 : tensor<90x40xf32>) {
    ^bb0(%arg6: index, %arg7: memref<200x24xf32>, %arg8: memref<90x24xf32>, %arg9: memref<200x40xf32>, %arg10: memref<40xf32>, %arg11: memref<90x40xf32>):
      %4 = braid.scratch() : memref<12xf32>
      %5 = braid.scratch() : memref<12xf32>
      %6 = braid.scratch() : memref<12xf32>
      %7 = braid.scratch() : memref<24x32xf32>
      %8 = braid.scratch() : memref<12x200xf32>
      %c12 = arith.constant 12 : index
      %9 = arith.muli %arg6, %c12 : index
      %c78 = arith.constant 78 : index
      %10 = arith.cmpi sle, %9, %c78 : index
      %c6 = arith.constant 6 : index
      %11 = arith.select %10, %c12, %c6 : index
      %c0 = arith.constant 0 : index
      %c32 = arith.constant 32 : index
      scf.for %arg12 = %c0 to %c200 step %c32 {
        %c168 = arith.constant 168 : index
        %12 = arith.cmpi sle, %arg12, %c168 : index
        %c8_14 = arith.constant 8 : index
        %13 = arith.select %12, %c32, %c8_14 : index
        %subview_15 = memref.subview %arg7[%arg12, 0] [%13, 24] [1, 1] : memref<200x24xf32> to memref<?x24xf32, strided<[24, 1], offset: ?>>
        %subview_16 = memref.subview %7[0, 0] [24, %13] [1, 1] : memref<24x32xf32> to memref<24x?xf32, strided<[32, 1]>>
        braid.ukernel.pack ins(%subview_15 : memref<?x24xf32, strided<[24, 1], offset: ?>>) outs(%subview_16 : memref<24x?xf32, strided<[32, 1]>>) permutation = [1, 0] {provider = #braid.vector}
        %subview_17 = memref.subview %8[0, %arg12] [%11, %13] [1, 1] : memref<12x200xf32> to memref<?x?xf32, strided<[200, 1], offset: ?>>
        %subview_18 = memref.subview %arg8[%9, 0] [%11, 24] [1, 1] : memref<90x24xf32> to memref<?x24xf32, strided<[24, 1], offset: ?>>
        braid.ukernel.gemm ins(%subview_18, %subview_16 : memref<?x24xf32, strided<[24, 1], offset: ?>>, memref<24x?xf32, strided<[32, 1]>>) outs(%subview_17 : memref<?x?xf32, strided<[200, 1], offset: ?>>) {indexing_maps = [#map, #map1, #map2], lanes = 1 : i64, provider = #braid.vector, rows = 0 : i64}
      }
      %cst_4 = arith.constant -3.40282347E+38 : f32
      %subview = memref.subview %6[0] [%11] [1] : memref<12xf32> to memref<?xf32, strided<[1]>>
      braid.ukernel.map outs(%subview : memref<?xf32, strided<[1]>>) {
      ^bb0(%arg12: index):
        braid.yield %cst_4 : f32
      } {indexing_maps = [], provider = #braid.vector}
      %subview_5 = memref.subview %5[0] [%11] [1] : memref<12xf32> to memref<?xf32, strided<[1]>>
      %cst_6 = arith.constant 0.000000e+00 : f32
      braid.ukernel.map outs(%subview_5 : memref<?xf32, strided<[1]>>) {
      ^bb0(%arg12: index):
        braid.yield %cst_6 : f32
      } {indexing_maps = [], provider = #braid.vector}
      %subview_7 = memref.subview %4[0] [%11] [1] : memref<12xf32> to memref<?xf32, strided<[1]>>
      %subview_8 = memref.subview %8[0, 0] [%11, 200] [1, 1] : memref<12x200xf32> to memref<?x200xf32, strided<[200, 1]>>
      braid.ukernel.softmax outs(%subview_8, %subview, %subview_5, %subview_7 : memref<?x200xf32, strided<[200, 1]>>, memref<?xf32, strided<[1]>>, memref<?xf32, strided<[1]>>, memref<?xf32, strided<[1]>>) dimension = 1 {provider = #braid.vector}
      %subview_9 = memref.subview %arg11[%9, 0] [%11, 40] [1, 1] : memref<90x40xf32> to memref<?x40xf32, strided<[40, 1], offset: ?>>
      %subview_10 = memref.subview %arg9[0, 0] [200, 40] [1, 1] : memref<200x40xf32> to memref<200x40xf32, strided<[40, 1]>>
      braid.ukernel.gemm ins(%subview_8, %subview_10 : memref<?x200xf32, strided<[200, 1]>>, memref<200x40xf32, strided<[40, 1]>>) outs(%subview_9 : memref<?x40xf32, strided<[40, 1], offset: ?>>) {indexing_maps = [#map, #map1, #map2], lanes = 1 : i64, provider = #braid.vector, rows = 0 : i64}
      %cst_11 = arith.constant 1.000000e+00 : f32
      %cst_12 = arith.constant 0x7FC00000 : f32
      braid.ukernel.map ins(%subview_5 : memref<?xf32, strided<[1]>>) outs(%subview_7 : memref<?xf32, strided<[1]>>) {
      ^bb0(%arg12: index, %arg13: f32):
        %12 = arith.cmpf oeq, %arg13, %cst_6 : f32
        %13 = arith.divf %cst_11, %arg13 : f32
        %14 = arith.select %12, %cst_12, %13 : f32
        braid.yield %14 : f32
      } {indexing_maps = [#map3], provider = #braid.vector}
      braid.ukernel.map ins(%subview_7, %subview_9 : memref<?xf32, strided<[1]>>, memref<?x40xf32, strided<[40, 1], offset: ?>>) outs(%subview_9 : memref<?x40xf32, strided<[40, 1], offset: ?>>) {
      ^bb0(%arg12: index, %arg13: index, %arg14: f32, %arg15: f32):
        %12 = arith.mulf %arg15, %arg14 : f32
        braid.yield %12 : f32
      } {indexing_maps = [#map4, #map5], provider = #braid.vector}
      %subview_13 = memref.subview %arg10[0] [40] [1] : memref<40xf32> to memref<40xf32, strided<[1]>>
      braid.ukernel.map ins(%subview_9, %subview_13 : memref<?x40xf32, strided<[40, 1], offset: ?>>, memref<40xf32, strided<[1]>>) outs(%subview_9 : memref<?x40xf32, strided<[40, 1], offset: ?>>) {
      ^bb0(%arg12: index, %arg13: index, %arg14: f32, %arg15: f32):
        %12 = arith.addf %arg14, %arg15 : f32
        %13 = arith.maximumf %12, %cst : f32
        braid.yield %13 : f32
      } {indexing_maps = [#map5, #map6], provider = #braid.vector}
    } -> tensor<90x40xf32>
    return %3 : tensor<90x40xf32>
  }
}

