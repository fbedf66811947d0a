// What belongs to other dialects passes through, and the chains around it are still compiled.
// RUN: braid-opt %s --allow-unregistered-dialect --braid-to-vector=target=haswell | FileCheck %s
// RUN: braid-opt %s --allow-unregistered-dialect \
// RUN:   --pass-pipeline='builtin.module(braid-attach-target, func.func(braid-to-vector))' | FileCheck %s

// RUN: not braid-opt %s --allow-unregistered-dialect --braid-to-runtime 2>&1 | FileCheck %s --check-prefix=WHOLE
// WHOLE: error: an op of an unregistered dialect has a region

!m = tensor<32x32xf32>
#id = affine_map<(i, j) -> (i, j)>

// CHECK: "host.table"() {callee = @private}
"host.table"() {callee = @private} : () -> ()

// CHECK: "host.graph"
// CHECK-NEXT: "host.node"(%[[LATER:.*]]) :
// CHECK-NEXT: %[[LATER]] = "host.node"
"host.graph"() ({
  %0 = "host.node"(%1) : (!host.edge) -> !host.edge
  %1 = "host.node"(%0) : (!host.edge) -> !host.edge
}) : () -> ()

// CHECK-LABEL: func.func private @private
// CHECK: vector.fma
func.func private @private(%x: !m) -> !m {
  %y = linalg.matmul ins(%x, %x : !m, !m) outs(%x : !m) -> !m
  return %y : !m
}

// CHECK-LABEL: @inside_a_region
// CHECK: "host.launch"
// CHECK: "host.end"
// CHECK: vector.fma
func.func @inside_a_region(%x: !m, %device: !host.device) -> !m {
  %r = "host.launch"(%device) ({
    %y = linalg.matmul ins(%x, %x : !m, !m) outs(%x : !m) -> !m
    "host.end"(%y) : (!m) -> ()
  }) : (!host.device) -> !m
  %z = linalg.matmul ins(%r, %x : !m, !m) outs(%x : !m) -> !m
  return %z : !m
}

// An isolated op may not be given a constant from outside.
// CHECK-LABEL: @isolated
// CHECK: "host.kernel"
// CHECK-NEXT: ^bb0
// CHECK: arith.constant {{.*}}3.0
// CHECK: "host.end"
func.func @isolated(%x: !m) -> !m {
  %three = arith.constant dense<3.0> : !m
  %y = linalg.matmul ins(%x, %three : !m, !m) outs(%x : !m) -> !m
  %r = "host.kernel"(%y) ({
  ^bb0(%in: !m):
    %own = arith.constant dense<3.0> : !m
    %z = linalg.matmul ins(%in, %own : !m, !m) outs(%in : !m) -> !m
    "host.end"(%z) : (!m) -> ()
  }) : (!m) -> !m
  return %r : !m
}

// CHECK-LABEL: @scalar_op
// CHECK: vector.fma
// CHECK: "host.activate"(%{{.*}}) : (f32) -> f32
// CHECK: vector.fma
func.func @scalar_op(%x: !m) -> !m {
  %h = linalg.matmul ins(%x, %x : !m, !m) outs(%x : !m) -> !m
  %a = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
      ins(%h : !m) outs(%x : !m) {
  ^bb0(%in: f32, %out: f32):
    %0 = "host.activate"(%in) : (f32) -> f32
    linalg.yield %0 : f32
  } -> !m
  %y = linalg.matmul ins(%a, %x : !m, !m) outs(%x : !m) -> !m
  return %y : !m
}

// Only the host knows how an encoded tensor lies in memory.
// CHECK-LABEL: @encoded
// CHECK-NOT: memref
// CHECK: return
!tiled = tensor<32x32xf32, #host.tiled<8>>
func.func @encoded(%x: !tiled) -> !tiled {
  %y = linalg.matmul ins(%x, %x : !tiled, !tiled) outs(%x : !tiled) -> !tiled
  %z = linalg.add ins(%y, %x : !tiled, !tiled) outs(%x : !tiled) -> !tiled
  return %z : !tiled
}

// CHECK-LABEL: @elements
// CHECK-NOT: memref
// CHECK: return
!opaque = tensor<32x32x!host.number>
func.func @elements(%x: !opaque) -> !opaque {
  %y = linalg.transpose ins(%x : !opaque) outs(%x : !opaque) permutation = [1, 0]
  return %y : !opaque
}

// CHECK-LABEL: @memory_space
// CHECK-NEXT: linalg.matmul
// CHECK: return
!far = memref<32x32xf32, 3>
func.func @memory_space(%x: !far, %y: !far) {
  linalg.matmul ins(%x, %x : !far, !far) outs(%y : !far)
  return
}
