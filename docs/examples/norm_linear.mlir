// A layer norm, a product and GELU, which the planner makes one chain.
//
// RUN: braid-run %s --explain --check 2>&1 | FileCheck %s
// CHECK: reduction

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#rows = {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
!x = tensor<512x256xf32>
!y = tensor<512x64xf32>

func.func @norm_linear_gelu(%x: !x, %gain: tensor<256xf32>, %w: tensor<256x64xf32>) -> !y {
  %none = arith.constant dense<0.0> : tensor<512xf32>
  %zero = arith.constant dense<0.0> : !y
  %share = arith.constant 0.00390625 : f32
  %epsilon = arith.constant 1.0e-5 : f32
  %e = tensor.empty() : !x

  %sum = linalg.reduce { arith.addf } ins(%x : !x) outs(%none : tensor<512xf32>) dimensions = [1]
  %centred = linalg.generic #rows ins(%x, %sum : !x, tensor<512xf32>) outs(%e : !x) {
  ^bb0(%a: f32, %total: f32, %unused: f32):
    %mean = arith.mulf %total, %share : f32
    %r = arith.subf %a, %mean : f32
    linalg.yield %r : f32
  } -> !x
  %squared = arith.mulf %centred, %centred : !x
  %squares = linalg.reduce { arith.addf } ins(%squared : !x) outs(%none : tensor<512xf32>) dimensions = [1]
  %normal = linalg.generic {indexing_maps = [#all, #row, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%centred, %squares, %gain : !x, tensor<512xf32>, tensor<256xf32>) outs(%e : !x) {
  ^bb0(%a: f32, %total: f32, %g: f32, %unused: f32):
    %variance = math.fma %total, %share, %epsilon : f32
    %scale = math.rsqrt %variance : f32
    %unit = arith.mulf %a, %scale : f32
    %r = arith.mulf %unit, %g : f32
    linalg.yield %r : f32
  } -> !x

  %h = linalg.matmul ins(%normal, %w : !x, tensor<256x64xf32>) outs(%zero : !y) -> !y

  %root = arith.constant dense<0.70710678> : !y
  %half = arith.constant dense<0.5> : !y
  %z = arith.mulf %h, %root : !y
  %erf = math.erf %z : !y
  %gate = math.fma %erf, %half, %half : !y
  %y = arith.mulf %h, %gate : !y
  return %y : !y
}
