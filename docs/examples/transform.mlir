// A transform script that forms an MLP's chain, schedules it, picks its provider and tiles it.
//
// RUN: braid-opt %s --braid-attach-target --transform-interpreter -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// CHECK-LABEL: func.func @mlp
// CHECK: braid.work items(%c4{{.*}})
// CHECK: braid.ukernel.gemm {{.*}} provider = #braid.vector<rows = 4, vectors = 2>
// CHECK-NOT: braid.chain
//
// What the script leaves computes what the source does.
// RUN: braid-run %s --output %t.source.npy
// RUN: braid-run %t.mlir --output %t.scripted.npy
// RUN: %python -c 'import sys, numpy as n; \
// RUN:   n.testing.assert_allclose(*map(n.load, sys.argv[1:]), atol=1e-3, equal_nan=False)' \
// RUN:   %t.source.npy %t.scripted.npy

module attributes {transform.with_named_sequence} {
  func.func @mlp(%x: tensor<100x32xf32>, %up: tensor<32x96xf32>, %down: tensor<96x32xf32>)
      -> tensor<100x32xf32> {
    %wide = arith.constant dense<0.0> : tensor<100x96xf32>
    %narrow = arith.constant dense<0.0> : tensor<100x32xf32>
    %h = linalg.matmul ins(%x, %up : tensor<100x32xf32>, tensor<32x96xf32>)
        outs(%wide : tensor<100x96xf32>) -> tensor<100x96xf32>
    %relu = arith.maximumf %h, %wide : tensor<100x96xf32>
    %y = linalg.matmul ins(%relu, %down : tensor<100x96xf32>, tensor<96x32xf32>)
        outs(%narrow : tensor<100x32xf32>) -> tensor<100x32xf32>
    return %y : tensor<100x32xf32>
  }

  transform.named_sequence @__transform_main(%module: !transform.any_op {transform.readonly}) {
    %mlp = transform.structured.match ops{["func.func"]} attributes {sym_name = "mlp"} in %module
        : (!transform.any_op) -> !transform.any_op
    %same, %chain = transform.braid.form_chains %mlp
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %scheduled = transform.braid.schedule %chain with <parallel = [m = 32],
        products = [<lanes = l, rows = m>, <nest = [l = 48], lanes = n, rows = m>]>
        : (!transform.any_op) -> !transform.any_op
    transform.braid.set_provider #braid.vector<rows = 4, vectors = 2> for %scheduled
        : !transform.any_op
    %work = transform.braid.tile %scheduled : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
