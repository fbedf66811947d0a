// RUN: braid-opt %s | braid-opt --emit-bytecode | braid-opt | FileCheck %s

// CHECK-LABEL: @schedule
// CHECK: schedule = #braid.schedule<parallel = [b = 1, "m 2" = 64],
// CHECK-SAME: products = [<lanes = m>, <nest = [l = 128, n = 16], lanes = m, rows = n,
// CHECK-SAME: pack_rhs = whole, keep_halo = true, provider = #braid.vector<rows = 6>>],
// CHECK-SAME: serial = true>
// CHECK: braid.softmax %{{.*}} dimension = 1 zero_masked_rows
func.func @schedule(%x: tensor<4x?xf32>) -> tensor<4x?xf16> {
  %r = braid.chain schedule = #braid.schedule<
      parallel = [b = 1, "m 2" = 64],
      products = [<lanes = m>,
                  <lanes = m, rows = n, nest = [l = 128, n = 16], pack_rhs = whole,
                   keep_halo = true, provider = #braid.vector<rows = 6>>],
      serial = true> -> tensor<4x?xf16> {
    %p = braid.softmax %x dimension = 1 zero_masked_rows : tensor<4x?xf32> -> tensor<4x?xf16>
    braid.yield %p : tensor<4x?xf16>
  }
  return %r : tensor<4x?xf16>
}

// CHECK-LABEL: @work
// CHECK: braid.work items(%{{.*}}) ins(%{{.*}} : tensor<4x8xf16>) outs(%{{.*}} : tensor<8x4xf32>) serial
// CHECK: braid.scratch() : memref<8x4xf32>
// CHECK: braid.ukernel.pack {{.*}} permutation = [1, 0]
func.func @work(%x: tensor<4x8xf16>, %y: tensor<8x4xf32>, %n: index) -> tensor<8x4xf32> {
  %r = braid.work items(%n) ins(%x : tensor<4x8xf16>) outs(%y : tensor<8x4xf32>) serial {
  ^bb0(%item: index, %in: memref<4x8xf16>, %out: memref<8x4xf32>):
    %tile = braid.scratch() : memref<8x4xf32>
    braid.ukernel.pack ins(%in : memref<4x8xf16>) outs(%tile : memref<8x4xf32>) permutation = [1, 0]
    memref.copy %tile, %out : memref<8x4xf32> to memref<8x4xf32>
  } -> tensor<8x4xf32>
  return %r : tensor<8x4xf32>
}
