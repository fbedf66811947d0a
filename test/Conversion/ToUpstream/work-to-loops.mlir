// RUN: braid-opt %s --braid-attach-target="target=haswell threads=6" --braid-work-to-loops \
// RUN:   | FileCheck %s --implicit-check-not=braid. --implicit-check-not=memref.alloc

// CHECK-LABEL: @plain
// CHECK:         scf.parallel (%[[ITEM:.*]]) = ({{.*}}) to (%arg1)
// CHECK:           memref.store {{.*}}, %arg0[%[[ITEM]]]
func.func @plain(%x: memref<?xf32>, %items: index) {
  braid.work items(%items) outs(%x : memref<?xf32>) {
  ^bb0(%item: index, %out: memref<?xf32>):
    %zero = arith.constant 0.0 : f32
    memref.store %zero, %out[%item] : memref<?xf32>
  }
  return
}

// No item allocates. Each of up to six workers has 64 + 128 bytes of one buffer.
// CHECK-LABEL: @with_scratch
// CHECK:         %[[BYTES:.*]] = arith.constant 192 : index
// CHECK:         arith.constant 6 : index
// CHECK:         %[[ARENA:.*]] = memref.alloc({{.*}} : memref<?xi8>
// CHECK:         %[[NEXT:.*]] = memref.alloc() {{.*}} : memref<i64>
// CHECK:         scf.parallel (%[[WORKER:.*]]) =
// CHECK:           arith.muli %[[WORKER]], %[[BYTES]]
// CHECK-COUNT-2:   memref.view %[[ARENA]]
// CHECK:           scf.while
// CHECK:             memref.atomic_rmw addi {{.*}} %[[NEXT]][]
// CHECK:         memref.dealloc %[[ARENA]]
func.func @with_scratch(%x: memref<?xf32>, %items: index) {
  braid.work items(%items) outs(%x : memref<?xf32>) {
  ^bb0(%item: index, %out: memref<?xf32>):
    %small = braid.scratch() : memref<3xf32>
    %large = braid.scratch() : memref<20xf32>
    memref.copy %small, %out : memref<3xf32> to memref<?xf32>
    memref.copy %large, %out : memref<20xf32> to memref<?xf32>
  }
  return
}

// CHECK-LABEL: @serial
// CHECK:         memref.alloc() {{.*}} : memref<192xi8>
// CHECK-NEXT:    scf.for
func.func @serial(%x: memref<?xf32>, %items: index) {
  braid.work items(%items) outs(%x : memref<?xf32>) serial {
  ^bb0(%item: index, %out: memref<?xf32>):
    %small = braid.scratch() : memref<3xf32>
    %large = braid.scratch() : memref<20xf32>
    memref.copy %small, %out : memref<3xf32> to memref<?xf32>
    memref.copy %large, %out : memref<20xf32> to memref<?xf32>
  }
  return
}
