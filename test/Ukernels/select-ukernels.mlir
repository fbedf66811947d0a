// RUN: braid-opt %s --braid-select-ukernels | FileCheck %s
// RUN: braid-opt %s --braid-select-ukernels=provider=call:mine | FileCheck %s --check-prefix=ALL
// RUN: not braid-opt %s --braid-select-ukernels=provider=fastest 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// CHECK:      braid.ukernel.pack {{.*}} {provider = #braid.vector}
// CHECK-NEXT: braid.ukernel.pack {{.*}} {provider = #braid.linalg}
// ALL-COUNT-2: {provider = #braid.call<"mine">}
// UNKNOWN: error: unknown provider 'fastest'
func.func @copies(%a: memref<4xf32>, %b: memref<4xf32>) {
  braid.ukernel.pack ins(%a : memref<4xf32>) outs(%b : memref<4xf32>) permutation = [0]
  braid.ukernel.pack ins(%b : memref<4xf32>) outs(%a : memref<4xf32>) permutation = [0] {provider = #braid.linalg}
  return
}
