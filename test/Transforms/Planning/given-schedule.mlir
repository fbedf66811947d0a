// RUN: braid-opt %s --braid-attach-target="target=znver4 threads=2" \
// RUN:   --braid-plan --split-input-file --verify-diagnostics | FileCheck %s

#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                   affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

// A poor schedule is obeyed all the same.
// CHECK-LABEL: func @kept
// CHECK: parallel = [n = 1]
// CHECK-SAME: <lanes = k>, <nest = [j = 5], lanes = i>
func.func @kept(%a: tensor<64x16xf32>, %b: tensor<16x96xf32>, %d: tensor<96x8xf32>)
    -> tensor<64x8xf32> {
  %zero = arith.constant dense<0.0> : tensor<64x96xf32>
  %zero1 = arith.constant dense<0.0> : tensor<64x8xf32>
  %r = braid.chain loops = [["i", "j", "k"], ["i", "n", "j"]]
      schedule = #braid.schedule<parallel = [n = 1],
          products = [<lanes = k>, <nest = [j = 5], lanes = i>]> -> tensor<64x8xf32> {
    %c = linalg.generic #product ins(%a, %b : tensor<64x16xf32>, tensor<16x96xf32>)
        outs(%zero : tensor<64x96xf32>) {
    ^bb0(%x: f32, %y: f32, %sum: f32):
      %term = arith.mulf %x, %y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> tensor<64x96xf32>
    %e = linalg.generic #product ins(%c, %d : tensor<64x96xf32>, tensor<96x8xf32>)
        outs(%zero1 : tensor<64x8xf32>) {
    ^bb0(%x: f32, %y: f32, %sum: f32):
      %term = arith.mulf %x, %y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> tensor<64x8xf32>
    braid.yield %e : tensor<64x8xf32>
  }
  return %r : tensor<64x8xf32>
}

// CHECK-LABEL: func @names_only
// CHECK: loops = {{\[}}["i", "j", "k"]
// CHECK-SAME: #braid.schedule<
// CHECK-SAME: note = "mine"
func.func @names_only(%a: tensor<64x16xf32>, %b: tensor<16x96xf32>, %d: tensor<96x8xf32>)
    -> tensor<64x8xf32> {
  %zero = arith.constant dense<0.0> : tensor<64x96xf32>
  %zero1 = arith.constant dense<0.0> : tensor<64x8xf32>
  %r = braid.chain loops = [["i", "j", "k"], ["i", "n", "j"]]
      {note = "mine"} -> tensor<64x8xf32> {
    %c = linalg.generic #product ins(%a, %b : tensor<64x16xf32>, tensor<16x96xf32>)
        outs(%zero : tensor<64x96xf32>) {
    ^bb0(%x: f32, %y: f32, %sum: f32):
      %term = arith.mulf %x, %y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> tensor<64x96xf32>
    %e = linalg.generic #product ins(%c, %d : tensor<64x96xf32>, tensor<96x8xf32>)
        outs(%zero1 : tensor<64x8xf32>) {
    ^bb0(%x: f32, %y: f32, %sum: f32):
      %term = arith.mulf %x, %y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> tensor<64x8xf32>
    braid.yield %e : tensor<64x8xf32>
  }
  return %r : tensor<64x8xf32>
}

// -----

#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                   affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @partial_sum(%a: tensor<64x16xf32>, %b: tensor<16x96xf32>, %d: tensor<96x8xf32>)
    -> tensor<64x8xf32> {
  %zero = arith.constant dense<0.0> : tensor<64x96xf32>
  %zero1 = arith.constant dense<0.0> : tensor<64x8xf32>
  // expected-error @+1 {{schedule puts loop 'k' outside loop 'j'}}
  %r = braid.chain loops = [["i", "j", "k"], ["i", "n", "j"]]
      schedule = #braid.schedule<products = [<lanes = j>, <nest = [k = 4], lanes = n>]> -> tensor<64x8xf32> {
    %c = linalg.generic #product ins(%a, %b : tensor<64x16xf32>, tensor<16x96xf32>)
        outs(%zero : tensor<64x96xf32>) {
    ^bb0(%x: f32, %y: f32, %sum: f32):
      %term = arith.mulf %x, %y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> tensor<64x96xf32>
    // expected-note @+1 {{needs the finished sum over 'k'}}
    %e = linalg.generic #product ins(%c, %d : tensor<64x96xf32>, tensor<96x8xf32>)
        outs(%zero1 : tensor<64x8xf32>) {
    ^bb0(%x: f32, %y: f32, %sum: f32):
      %term = arith.mulf %x, %y : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    } -> tensor<64x8xf32>
    braid.yield %e : tensor<64x8xf32>
  }
  return %r : tensor<64x8xf32>
}
