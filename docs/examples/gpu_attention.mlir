// Attention for an H100 with its schedule given. docs/gpu-passes.md follows it through the passes.
//
// RUN: %emulated braid-run %s --target sm_90a --check | FileCheck %s
// CHECK: check passed

!operand = tensor<2x384x64xf16>
!scores = tensor<2x384x384xf32>
!weights = tensor<2x384x384xf16>
!result = tensor<2x384x64xf32>

func.func @attention(%q: !operand, %k: !operand, %v: !operand) -> !result {
  %zero = arith.constant 0.0 : f32
  %square = tensor.empty() : !scores
  %empty = tensor.empty() : !result
  %scores0 = linalg.fill ins(%zero : f32) outs(%square : !scores) -> !scores
  %out0 = linalg.fill ins(%zero : f32) outs(%empty : !result) -> !result
  %result = braid.chain loops = [["h", "m", "l", "k"], ["h", "m", "n", "l"]]
      schedule = #braid.schedule<parallel = [h = 1, m = 128, n = 64], products = [
          <nest = [k = 64], lanes = l>,
          <nest = [l = 128], lanes = n, provider = #braid.wgmma<stages = 2, groups = 2>>]>
      -> !result {
    %scores = linalg.generic {
        indexing_maps = [affine_map<(h, m, l, k) -> (h, m, k)>,
                         affine_map<(h, m, l, k) -> (h, l, k)>,
                         affine_map<(h, m, l, k) -> (h, m, l)>],
        iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
        ins(%q, %k : !operand, !operand) outs(%scores0 : !scores) {
    ^bb0(%x: f16, %y: f16, %sum: f32):
      %wide_x = arith.extf %x : f16 to f32
      %wide_y = arith.extf %y : f16 to f32
      %term = arith.mulf %wide_x, %wide_y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> !scores
    %weights = braid.softmax %scores dimension = 2 : !scores -> !weights
    %out = linalg.generic {
        indexing_maps = [affine_map<(h, m, n, l) -> (h, m, l)>,
                         affine_map<(h, m, n, l) -> (h, l, n)>,
                         affine_map<(h, m, n, l) -> (h, m, n)>],
        iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
        ins(%weights, %v : !weights, !operand) outs(%out0 : !result) {
    ^bb0(%x: f16, %y: f16, %sum: f32):
      %wide_x = arith.extf %x : f16 to f32
      %wide_y = arith.extf %y : f16 to f32
      %term = arith.mulf %wide_x, %wide_y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> !result
    braid.yield %out : !result
  }
  return %result : !result
}
