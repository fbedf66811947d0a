// RUN: braid-opt %s --braid-attach-target="target=znver4 threads=2" --braid-form-chains -o %t
// RUN: braid-opt %t --braid-plan=explain -o /dev/null | FileCheck %s
// RUN: braid-opt %t --braid-plan --remarks-filter=braid-plan -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=REMARK
// RUN: braid-opt %t --braid-plan="explain fuse=false" | FileCheck %s --check-prefix=APART
// RUN: braid-opt %t --braid-plan -o %t.planned
// RUN: braid-opt %t.planned --braid-plan | diff - %t.planned

// CHECK:      chain of product, softmax, product
// CHECK-NEXT:   loops     m = 8192, n = 64, l = 8192, k = 64
// CHECK-NEXT:   schedule  #braid.schedule<parallel = [m =
// CHECK-NEXT:   steps     {{.*}}for l (for l (gemm), softmax, gemm), normalize
// CHECK-NEXT:   work      {{[0-9]+}} items on 2 threads
// CHECK-NEXT:   predicted {{.*}} ms; {{.*}} into L1, {{.*}} into L2, {{.*}} into L3
// CHECK-NEXT:   unfused   {{.*}} ms; {{.*}} into L1,

// REMARK: [Passed] Planned
// REMARK-SAME: Function=attention
// REMARK-SAME: BytesIntoL1=
// REMARK-SAME: Schedule="#braid.schedule<
// REMARK-SAME: UnfusedNanoseconds=

// APART: not fused: fusing is turned off
// APART: chain of product, softmax{{$}}
// APART: chain of product{{$}}
// APART: %[[P:.*]] = braid.chain
// APART:   braid.softmax
// APART: braid.chain
// APART:   linalg.generic {{.*}} ins(%[[P]],
func.func @attention(%q: tensor<8192x64xf32>, %k: tensor<64x8192xf32>, %v: tensor<8192x64xf32>)
    -> tensor<8192x64xf32> {
  %zero = arith.constant dense<0.0> : tensor<8192x8192xf32>
  %zero1 = arith.constant dense<0.0> : tensor<8192x64xf32>
  %s = linalg.matmul ins(%q, %k : tensor<8192x64xf32>, tensor<64x8192xf32>)
      outs(%zero : tensor<8192x8192xf32>) -> tensor<8192x8192xf32>
  %p = braid.softmax %s dimension = 1 : tensor<8192x8192xf32> -> tensor<8192x8192xf32>
  %o = linalg.matmul ins(%p, %v : tensor<8192x8192xf32>, tensor<8192x64xf32>)
      outs(%zero1 : tensor<8192x64xf32>) -> tensor<8192x64xf32>
  return %o : tensor<8192x64xf32>
}
