// RUN: braid-opt %s --braid-recognize-softmax | FileCheck %s --implicit-check-not=math.exp

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#fold = {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
#spread = {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                   affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// CHECK-LABEL: @spelled_out
// CHECK:         %[[SCORES:.*]] = linalg.generic
// CHECK:         %[[WEIGHTS:.*]] = braid.softmax %[[SCORES]] dimension = 1
// CHECK-NEXT:    return %[[WEIGHTS]]
func.func @spelled_out(%a: tensor<8x6xf32>, %b: tensor<6x4xf32>) -> tensor<8x4xf32> {
  %zero = arith.constant dense<0.0> : tensor<8x4xf32>
  %none = arith.constant dense<0.0> : tensor<8xf32>
  %lowest = arith.constant dense<0xFF800000> : tensor<8xf32>
  %s = linalg.generic #product ins(%a, %b : tensor<8x6xf32>, tensor<6x4xf32>)
      outs(%zero : tensor<8x4xf32>) {
  ^bb0(%p: f32, %q: f32, %sum: f32):
    %term = arith.mulf %p, %q : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<8x4xf32>
  %max = linalg.generic #fold ins(%s : tensor<8x4xf32>) outs(%lowest : tensor<8xf32>) {
  ^bb0(%x: f32, %sofar: f32):
    %r = arith.maximumf %x, %sofar : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  %e = linalg.generic #spread ins(%s, %max : tensor<8x4xf32>, tensor<8xf32>) outs(%zero : tensor<8x4xf32>) {
  ^bb0(%x: f32, %m: f32, %unused: f32):
    %d = arith.subf %x, %m : f32
    %r = math.exp %d : f32
    linalg.yield %r : f32
  } -> tensor<8x4xf32>
  %total = linalg.generic #fold ins(%e : tensor<8x4xf32>) outs(%none : tensor<8xf32>) {
  ^bb0(%x: f32, %sofar: f32):
    %r = arith.addf %x, %sofar : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  %w = linalg.generic #spread ins(%e, %total : tensor<8x4xf32>, tensor<8xf32>) outs(%zero : tensor<8x4xf32>) {
  ^bb0(%x: f32, %t: f32, %unused: f32):
    %r = arith.divf %x, %t : f32
    linalg.yield %r : f32
  } -> tensor<8x4xf32>
  return %w : tensor<8x4xf32>
}
