// RUN: braid-opt %s --braid-form-chains --split-input-file --verify-diagnostics | FileCheck %s

// A transpose folds into the product's maps, and the spelled-out softmax, with
// its reciprocal, becomes one stage.
// CHECK-LABEL: func @attention
// CHECK-NOT: linalg.transpose
// CHECK: braid.chain
// CHECK: "reduction"
// CHECK-NOT: math.exp
// CHECK: braid.softmax
// CHECK: "reduction"
// CHECK-NOT: braid.chain
!x = tensor<17x8xf32>
!s = tensor<17x17xf32>
!r = tensor<17xf32>
func.func @attention(%q: !x, %k: !x, %v: !x) -> !x {
  %s0 = arith.constant dense<0.0> : !s
  %x0 = arith.constant dense<0.0> : !x
  %r0 = arith.constant dense<0.0> : !r
  %ones = arith.constant dense<1.0> : !r
  %lowest = arith.constant dense<0xFF800000> : !r
  %empty = tensor.empty() : tensor<8x17xf32>
  %kt = linalg.transpose ins(%k : !x) outs(%empty : tensor<8x17xf32>) permutation = [1, 0]
  %s = linalg.matmul ins(%q, %kt : !x, tensor<8x17xf32>) outs(%s0 : !s) -> !s
  %max = linalg.reduce { arith.maximumf } ins(%s : !s) outs(%lowest : !r) dimensions = [1]
  %maxes = linalg.broadcast ins(%max : !r) outs(%s0 : !s) dimensions = [1]
  %shifted = arith.subf %s, %maxes : !s
  %e = math.exp %shifted : !s
  %sum = linalg.reduce { arith.addf } ins(%e : !s) outs(%r0 : !r) dimensions = [1]
  %inverse = arith.divf %ones, %sum : !r
  %inverses = linalg.broadcast ins(%inverse : !r) outs(%s0 : !s) dimensions = [1]
  %p = arith.mulf %e, %inverses : !s
  %o = linalg.matmul ins(%p, %v : !s, !x) outs(%x0 : !x) -> !x
  return %o : !x
}

// -----

// The sum runs along the other side than the maximum, so this is no softmax.
// CHECK-LABEL: func @not_softmax
// CHECK-NOT: braid.softmax
// CHECK: math.exp
// CHECK-NOT: braid.softmax
!s = tensor<17x17xf32>
!r = tensor<17xf32>
func.func @not_softmax(%a: !s, %b: !s) -> !s {
  %s0 = arith.constant dense<0.0> : !s
  %r0 = arith.constant dense<0.0> : !r
  %lowest = arith.constant dense<0xFF800000> : !r
  %s = linalg.matmul ins(%a, %b : !s, !s) outs(%s0 : !s) -> !s
  %max = linalg.reduce { arith.maximumf } ins(%s : !s) outs(%lowest : !r) dimensions = [1]
  %maxes = linalg.broadcast ins(%max : !r) outs(%s0 : !s) dimensions = [1]
  %shifted = arith.subf %s, %maxes : !s
  %e = math.exp %shifted : !s
  %sum = linalg.reduce { arith.addf } ins(%e : !s) outs(%r0 : !r) dimensions = [0]
  %sums = linalg.broadcast ins(%sum : !r) outs(%s0 : !s) dimensions = [1]
  %p = arith.divf %e, %sums : !s
  return %p : !s
}

// -----

// CHECK-LABEL: func @gated_mlp
// CHECK: braid.chain
// CHECK-NOT: braid.chain
// CHECK: return
!m = tensor<16x16xf32>
func.func @gated_mlp(%x: !m, %gate: !m, %up: !m, %down: !m) -> !m {
  %zeros = arith.constant dense<0.0> : !m
  %g = linalg.matmul ins(%x, %gate : !m, !m) outs(%zeros : !m) -> !m
  %u = linalg.matmul ins(%x, %up : !m, !m) outs(%zeros : !m) -> !m
  %active = math.tanh %g : !m
  %h = arith.mulf %active, %u : !m
  %y = linalg.matmul ins(%h, %down : !m, !m) outs(%zeros : !m) -> !m
  return %y : !m
}

// -----

// CHECK-LABEL: func @wide_integers
// CHECK: braid.chain
// CHECK: arith.muli
func.func @wide_integers(%a: tensor<8x8xi16>, %c: tensor<8x8xi32>) -> tensor<8x8xi32> {
  // expected-remark @below {{contraction is not in a chain of products}}
  %r = linalg.matmul ins(%a, %a : tensor<8x8xi16>, tensor<8x8xi16>)
      outs(%c : tensor<8x8xi32>) -> tensor<8x8xi32>
  return %r : tensor<8x8xi32>
}

// -----

// The softmax takes in the rounding of its result, but not the widening after
// that.
// CHECK-LABEL: func @rounded_softmax
// CHECK: braid.softmax {{.*}} -> tensor<17x17xbf16>
// CHECK: arith.extf
!s = tensor<17x17xf32>
func.func @rounded_softmax(%a: !s, %b: !s) -> !s {
  %s0 = arith.constant dense<0.0> : !s
  %s = linalg.matmul ins(%a, %b : !s, !s) outs(%s0 : !s) -> !s
  %p = linalg.softmax dimension(1) ins(%s : !s) outs(%s0 : !s) -> !s
  %narrow = arith.truncf %p : !s to tensor<17x17xbf16>
  %wide = arith.extf %narrow : tensor<17x17xbf16> to !s
  return %wide : !s
}
