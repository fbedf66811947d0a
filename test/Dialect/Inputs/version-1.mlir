// The text of the bytecode files beside it: every op, attribute and type of version 1.
// None of these files may ever change.

func.func @source(%q: tensor<?x8xf32>, %k: tensor<8x20xf32>, %v: tensor<20x8xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %q, %c0 : tensor<?x8xf32>
  %e0 = tensor.empty(%m) : tensor<?x20xf32>
  %e1 = tensor.empty(%m) : tensor<?x8xf32>
  %z0 = linalg.fill ins(%zero : f32) outs(%e0 : tensor<?x20xf32>) -> tensor<?x20xf32>
  %z1 = linalg.fill ins(%zero : f32) outs(%e1 : tensor<?x8xf32>) -> tensor<?x8xf32>
  %s = linalg.matmul ins(%q, %k : tensor<?x8xf32>, tensor<8x20xf32>) outs(%z0 : tensor<?x20xf32>) -> tensor<?x20xf32>
  %t = math.tanh %s : tensor<?x20xf32>
  %p = linalg.softmax dimension(1) ins(%t : tensor<?x20xf32>) outs(%e0 : tensor<?x20xf32>) -> tensor<?x20xf32>
  %o = linalg.matmul ins(%p, %v : tensor<?x20xf32>, tensor<20x8xf32>) outs(%z1 : tensor<?x8xf32>) -> tensor<?x8xf32>
  return %o : tensor<?x8xf32>
}

func.func @planned(%arg0: tensor<?x8xf32>, %arg1: tensor<8x20xf32>, %arg2: tensor<20x8xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %dim = tensor.dim %arg0, %c0 : tensor<?x8xf32>
  %cst = arith.constant 0.000000e+00 : f32
  %0 = tensor.empty(%dim) : tensor<?x20xf32>
  %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<?x20xf32>) -> tensor<?x20xf32>
  %2 = tensor.empty(%dim) : tensor<?x8xf32>
  %3 = linalg.fill ins(%cst : f32) outs(%2 : tensor<?x8xf32>) -> tensor<?x8xf32>
  %4 = braid.chain loops = [["m", "l", "k"], ["m", "n", "l"]] schedule = #braid.schedule<parallel = [m = 16], products = [<lanes = m, rows = l, provider = #braid.linalg>, <nest = [l = 8], lanes = m, rows = n, pack_rhs = block, provider = #braid.vector<rows = 4>>]> -> tensor<?x8xf32> {
    %5 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%arg0, %arg1 : tensor<?x8xf32>, tensor<8x20xf32>) outs(%1 : tensor<?x20xf32>) {
    ^bb0(%in: f32, %in_0: f32, %out: f32):
      %9 = arith.mulf %in, %in_0 : f32
      %10 = arith.addf %out, %9 : f32
      linalg.yield %10 : f32
    } -> tensor<?x20xf32>
    %6 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%5 : tensor<?x20xf32>) outs(%0 : tensor<?x20xf32>) {
    ^bb0(%in: f32, %out: f32):
      %9 = math.tanh %in : f32
      linalg.yield %9 : f32
    } -> tensor<?x20xf32>
    %7 = braid.softmax %6 dimension = 1 : tensor<?x20xf32> -> tensor<?x20xf32>
    %8 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%7, %arg2 : tensor<?x20xf32>, tensor<20x8xf32>) outs(%3 : tensor<?x8xf32>) {
    ^bb0(%in: f32, %in_0: f32, %out: f32):
      %9 = arith.mulf %in, %in_0 : f32
      %10 = arith.addf %out, %9 : f32
      linalg.yield %10 : f32
    } -> tensor<?x8xf32>
    braid.yield %8 : tensor<?x8xf32>
  }
  return %4 : tensor<?x8xf32>
}

func.func @selected(%arg0: tensor<?x8xf32>, %arg1: tensor<8x20xf32>, %arg2: tensor<20x8xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %dim = tensor.dim %arg0, %c0 : tensor<?x8xf32>
  %0 = tensor.empty(%dim) : tensor<?x20xf32>
  %1 = tensor.empty(%dim) : tensor<?x8xf32>
  %c20 = arith.constant 20 : index
  %c0_0 = arith.constant 0 : index
  %dim_1 = tensor.dim %arg0, %c0_0 : tensor<?x8xf32>
  %c0_2 = arith.constant 0 : index
  %dim_3 = tensor.dim %0, %c0_2 : tensor<?x20xf32>
  %2 = arith.cmpi eq, %dim_1, %dim_3 : index
  cf.assert %2, "sizes disagree: dimension 0 of the result of tensor.empty on line 10 must equal dimension 0 of argument 0"
  %c0_4 = arith.constant 0 : index
  %dim_5 = tensor.dim %0, %c0_4 : tensor<?x20xf32>
  %3 = arith.cmpi eq, %dim_1, %dim_5 : index
  cf.assert %3, "sizes disagree: dimension 0 of the result of tensor.empty on line 10 must equal dimension 0 of argument 0"
  %c0_6 = arith.constant 0 : index
  %dim_7 = tensor.dim %1, %c0_6 : tensor<?x8xf32>
  %4 = arith.cmpi eq, %dim_1, %dim_7 : index
  cf.assert %4, "sizes disagree: dimension 0 of the result of tensor.empty on line 12 must equal dimension 0 of argument 0"
  %5 = tensor.empty(%dim_1) : tensor<?x8xf32>
  %c15 = arith.constant 15 : index
  %6 = arith.addi %dim_1, %c15 : index
  %c16 = arith.constant 16 : index
  %7 = arith.divui %6, %c16 : index
  %8 = braid.work items(%7) ins(%arg0, %arg1, %arg2 : tensor<?x8xf32>, tensor<8x20xf32>, tensor<20x8xf32>) outs(%5 : tensor<?x8xf32>) {
  ^bb0(%arg3: index, %arg4: memref<?x8xf32>, %arg5: memref<8x20xf32>, %arg6: memref<20x8xf32>, %arg7: memref<?x8xf32>):
    %9 = braid.scratch() : memref<8x8xf32>
    %10 = braid.scratch() : memref<8x16xf32>
    %11 = braid.scratch() : memref<8x16xf32>
    %12 = braid.scratch() : memref<16xf32>
    %13 = braid.scratch() : memref<16xf32>
    %14 = braid.scratch() : memref<16xf32>
    %15 = braid.scratch() : memref<8x16xf32>
    %c16_8 = arith.constant 16 : index
    %16 = arith.muli %arg3, %c16_8 : index
    %17 = arith.subi %dim_1, %16 : index
    %18 = arith.minsi %17, %c16_8 : index
    %cst = arith.constant -3.40282347E+38 : f32
    %subview = memref.subview %14[0] [%18] [1] : memref<16xf32> to memref<?xf32, strided<[1]>>
    braid.ukernel.map outs(%subview : memref<?xf32, strided<[1]>>) {
    ^bb0(%arg8: index):
      braid.yield %cst : f32
    } {indexing_maps = [], provider = #braid.linalg}
    %subview_9 = memref.subview %13[0] [%18] [1] : memref<16xf32> to memref<?xf32, strided<[1]>>
    %cst_10 = arith.constant 0.000000e+00 : f32
    braid.ukernel.map outs(%subview_9 : memref<?xf32, strided<[1]>>) {
    ^bb0(%arg8: index):
      braid.yield %cst_10 : f32
    } {indexing_maps = [], provider = #braid.linalg}
    %subview_11 = memref.subview %arg4[%16, 0] [%18, 8] [1, 1] : memref<?x8xf32> to memref<?x8xf32, strided<[8, 1], offset: ?>>
    %subview_12 = memref.subview %11[0, 0] [8, %18] [1, 1] : memref<8x16xf32> to memref<8x?xf32, strided<[16, 1]>>
    braid.ukernel.pack ins(%subview_11 : memref<?x8xf32, strided<[8, 1], offset: ?>>) outs(%subview_12 : memref<8x?xf32, strided<[16, 1]>>) permutation = [1, 0] {provider = #braid.linalg}
    %subview_13 = memref.subview %15[0, 0] [8, %18] [1, 1] : memref<8x16xf32> to memref<8x?xf32, strided<[16, 1]>>
    braid.ukernel.map outs(%subview_13 : memref<8x?xf32, strided<[16, 1]>>) {
    ^bb0(%arg8: index, %arg9: index):
      braid.yield %cst_10 : f32
    } {indexing_maps = [], provider = #braid.vector<rows = 4>}
    %c0_14 = arith.constant 0 : index
    %c8 = arith.constant 8 : index
    scf.for %arg8 = %c0_14 to %c20 step %c8 {
      %c12 = arith.constant 12 : index
      %19 = arith.cmpi sle, %arg8, %c12 : index
      %c4 = arith.constant 4 : index
      %20 = arith.select %19, %c8, %c4 : index
      %subview_19 = memref.subview %10[0, 0] [%20, %18] [1, 1] : memref<8x16xf32> to memref<?x?xf32, strided<[16, 1]>>
      %subview_20 = memref.subview %arg5[0, %arg8] [8, %20] [1, 1] : memref<8x20xf32> to memref<8x?xf32, strided<[20, 1], offset: ?>>
      braid.ukernel.gemm ins(%subview_12, %subview_20 : memref<8x?xf32, strided<[16, 1]>>, memref<8x?xf32, strided<[20, 1], offset: ?>>) outs(%subview_19 : memref<?x?xf32, strided<[16, 1]>>) {indexing_maps = [affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d2, d0)>, affine_map<(d0, d1, d2) -> (d0, d1)>], lanes = 1 : i64, provider = #braid.linalg, rows = 0 : i64}
      braid.ukernel.map ins(%subview_19 : memref<?x?xf32, strided<[16, 1]>>) outs(%subview_19 : memref<?x?xf32, strided<[16, 1]>>) {
      ^bb0(%arg9: index, %arg10: index, %arg11: f32):
        %21 = math.tanh %arg11 : f32
        braid.yield %21 : f32
      } {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>], provider = #braid.linalg}
      %subview_21 = memref.subview %12[0] [%18] [1] : memref<16xf32> to memref<?xf32, strided<[1]>>
      braid.ukernel.softmax outs(%subview_19, %subview, %subview_9, %subview_21 : memref<?x?xf32, strided<[16, 1]>>, memref<?xf32, strided<[1]>>, memref<?xf32, strided<[1]>>, memref<?xf32, strided<[1]>>) dimension = 0 {provider = #braid.linalg}
      %subview_22 = memref.subview %arg6[%arg8, 0] [%20, 8] [1, 1] : memref<20x8xf32> to memref<?x8xf32, strided<[8, 1], offset: ?>>
      %subview_23 = memref.subview %9[0, 0] [%20, 8] [1, 1] : memref<8x8xf32> to memref<?x8xf32, strided<[8, 1]>>
      braid.ukernel.pack ins(%subview_22 : memref<?x8xf32, strided<[8, 1], offset: ?>>) outs(%subview_23 : memref<?x8xf32, strided<[8, 1]>>) permutation = [0, 1] {provider = #braid.linalg}
      braid.ukernel.gemm ins(%subview_19, %subview_23 : memref<?x?xf32, strided<[16, 1]>>, memref<?x8xf32, strided<[8, 1]>>) outs(%subview_13 : memref<8x?xf32, strided<[16, 1]>>) scale(%subview_21 : memref<?xf32, strided<[1]>>) {accumulate, indexing_maps = [affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d2, d0)>, affine_map<(d0, d1, d2) -> (d0, d1)>, affine_map<(d0, d1, d2) -> (d1)>], lanes = 1 : i64, provider = #braid.vector<rows = 4>, rows = 0 : i64}
    }
    %cst_15 = arith.constant 1.000000e+00 : f32
    %cst_16 = arith.constant 0x7FC00000 : f32
    %subview_17 = memref.subview %12[0] [%18] [1] : memref<16xf32> to memref<?xf32, strided<[1]>>
    braid.ukernel.map ins(%subview_9 : memref<?xf32, strided<[1]>>) outs(%subview_17 : memref<?xf32, strided<[1]>>) {
    ^bb0(%arg8: index, %arg9: f32):
      %19 = arith.cmpf oeq, %arg9, %cst_10 : f32
      %20 = arith.divf %cst_15, %arg9 : f32
      %21 = arith.select %19, %cst_16, %20 : f32
      braid.yield %21 : f32
    } {indexing_maps = [affine_map<(d0) -> (d0)>], provider = #braid.linalg}
    braid.ukernel.map ins(%subview_17, %subview_13 : memref<?xf32, strided<[1]>>, memref<8x?xf32, strided<[16, 1]>>) outs(%subview_13 : memref<8x?xf32, strided<[16, 1]>>) {
    ^bb0(%arg8: index, %arg9: index, %arg10: f32, %arg11: f32):
      %19 = arith.mulf %arg11, %arg10 : f32
      braid.yield %19 : f32
    } {indexing_maps = [affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0, d1)>], provider = #braid.linalg}
    %subview_18 = memref.subview %arg7[%16, 0] [%18, 8] [1, 1] : memref<?x8xf32> to memref<?x8xf32, strided<[8, 1], offset: ?>>
    braid.ukernel.pack ins(%subview_13 : memref<8x?xf32, strided<[16, 1]>>) outs(%subview_18 : memref<?x8xf32, strided<[8, 1], offset: ?>>) permutation = [1, 0] {provider = #braid.linalg}
  } -> tensor<?x8xf32>
  return %8 : tensor<?x8xf32>
}

!rows = !braid.ragged<?x4xf32>
func.func @ragged(%x: tensor<?x4xf32>, %cube: tensor<?x?x4xf32>, %flat: tensor<?xf32>, %i: tensor<?xi32>,
                  %n: index, %ok: i1, %padding: f32)
    -> (tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x?x4xf32>, tensor<?xf32>) {
  braid.assert %ok, "{} is wrong" (%n)
  %a = braid.ragged.from_offsets %x, %i : tensor<?x4xf32>, tensor<?xi32> -> !rows
  %b = braid.ragged.from_spans %x, %i, %i : tensor<?x4xf32>, tensor<?xi32>, tensor<?xi32> -> !rows
  %c = braid.ragged.from_padded %cube, %i : tensor<?x?x4xf32>, tensor<?xi32> -> !rows
  %d = braid.ragged.from_flat %flat, %i : tensor<?xf32>, tensor<?xi32> -> !rows
  %e = braid.ragged.map ins(%a : !rows) {
  ^bb0(%segment: index, %rows: tensor<?x4xf32>):
    %p = braid.softmax %rows dimension = 0 zero_masked_rows : tensor<?x4xf32> -> tensor<?x4xf32>
    braid.yield %p : tensor<?x4xf32>
  } -> !rows
  %0 = braid.ragged.to_offsets %e, %i sizes(%n) : !rows, tensor<?xi32> -> tensor<?x4xf32>
  %1 = braid.ragged.to_spans %b, %i, %i sizes(%n) : !rows, tensor<?xi32>, tensor<?xi32> -> tensor<?x4xf32>
  %2 = braid.ragged.to_padded %c, %padding sizes(%n, %n) : !rows, f32 -> tensor<?x?x4xf32>
  %3, %lengths = braid.ragged.to_flat %d : !rows -> tensor<?xf32>, tensor<?xi64>
  return %0, %1, %2, %3 : tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x?x4xf32>, tensor<?xf32>
}
