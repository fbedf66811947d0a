// RUN: braid-opt %s --split-input-file --verify-diagnostics --braid-attach-target=target=haswell \
// RUN:   --braid-finish-llvm | FileCheck %s

// CHECK:      llvm.target_triple = "x86_64
// CHECK:      llvm.func @boolean
// CHECK-SAME:   target_cpu = "haswell"
// CHECK:        llvm.load %arg0 : !llvm.ptr -> i8
// CHECK:        llvm.icmp "ne"
llvm.func @boolean(%at: !llvm.ptr) -> i1 {
  %0 = llvm.load %at : !llvm.ptr -> i1
  llvm.return %0 : i1
}

// -----

llvm.func @not_lowered(%x: f32) -> f32 {
  // expected-error @+1 {{Braid cannot compile 'math.erf' on f32 for this target}}
  %0 = math.erf %x : f32
  llvm.return %0 : f32
}
