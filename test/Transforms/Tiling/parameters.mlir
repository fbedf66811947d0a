// Parameters that are arguments come from main memory, as the table pushes them
// out of the caches. Products read them in place, and fetch their rows ahead.

// RUN: braid-opt %s --braid-attach-target="target=znver3 threads=1" --braid-prepare \
// RUN:   --braid-form-chains --braid-plan --braid-tile --braid-select-ukernels \
// RUN:   | FileCheck %s
// RUN: braid-opt %s --braid-attach-target="target=icelake-server threads=1" --braid-prepare \
// RUN:   --braid-form-chains --braid-plan --braid-tile --braid-select-ukernels \
// RUN:   | FileCheck %s
// RUN: braid-run %s --entry outer_products --check
// RUN: braid-run %s --entry dot_products --check
// RUN: braid-run %s --entry filter --check

#x = affine_map<(m, n, k) -> (m, k)>
#w = affine_map<(m, n, k) -> (n, k)>
#y = affine_map<(m, n, k) -> (m, n)>

// CHECK-LABEL: func @outer_products
// CHECK: braid.ukernel.gemm ins({{.*}} : memref<384x{{[0-9]+}}xf32{{.*}}, memref<{{.*}}x384xf32, strided<[384, 1]
// CHECK-SAME: streamed = 1
func.func @outer_products(%x: tensor<32x384xf32>, %w: tensor<389x384xf32>,
                          %table: tensor<4096x1024xf32>) -> tensor<32x389xf32> {
  %zeros = arith.constant dense<0.0> : tensor<32x389xf32>
  %y = linalg.matmul indexing_maps = [#x, #w, #y]
      ins(%x, %w : tensor<32x384xf32>, tensor<389x384xf32>)
      outs(%zeros : tensor<32x389xf32>) -> tensor<32x389xf32>
  return %y : tensor<32x389xf32>
}

// CHECK-LABEL: func @dot_products
// CHECK-NOT: braid.ukernel.pack
// CHECK: braid.ukernel.gemm {{.*}}lanes = 2{{.*}}streamed = 1
func.func @dot_products(%x: tensor<2x771xf32>, %w: tensor<389x771xf32>,
                        %table: tensor<4096x1024xf32>) -> tensor<2x389xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x389xf32>
  %y = linalg.matmul indexing_maps = [#x, #w, #y]
      ins(%x, %w : tensor<2x771xf32>, tensor<389x771xf32>)
      outs(%zeros : tensor<2x389xf32>) -> tensor<2x389xf32>
  return %y : tensor<2x389xf32>
}

// A filter whose sides are innermost is transposed block by block instead.
// CHECK-LABEL: func @filter
// CHECK: braid.ukernel.pack ins({{.*}}x3x3xf32{{.*}} permutation = [1, 2, 3, 0]
func.func @filter(%x: tensor<9x9x131xf32>, %w: tensor<133x131x3x3xf32>,
                  %table: tensor<4096x1024xf32>) -> tensor<7x7x133xf32> {
  %zeros = arith.constant dense<0.0> : tensor<7x7x133xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(h, w, o, i, r, s) -> (h + r, w + s, i)>,
                       affine_map<(h, w, o, i, r, s) -> (o, i, r, s)>,
                       affine_map<(h, w, o, i, r, s) -> (h, w, o)>],
      iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction", "reduction"]}
      ins(%x, %w : tensor<9x9x131xf32>, tensor<133x131x3x3xf32>)
      outs(%zeros : tensor<7x7x133xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<7x7x133xf32>
  return %y : tensor<7x7x133xf32>
}
