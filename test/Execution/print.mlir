// A test in upstream's style, which prints its result.
// RUN: braid-run %s | FileCheck %s
// CHECK: sizes = [2, 2]
// CHECK-NEXT: [7, 10]
// CHECK-NEXT: [15, 22]
// CHECK: sizes = [2]
// CHECK-NEXT: [5, 5]
// CHECK: 2.5

// What it prints is what --check compares, and it is printed once.
// RUN: braid-run %s --check | FileCheck %s --check-prefixes=CHECK,ONCE
// ONCE-NOT: sizes
// ONCE: check passed

func.func private @printMemrefF32(tensor<*xf32>)
func.func private @printMemrefI32(memref<*xi32>) attributes {llvm.emit_c_interface}

func.func @main() {
  %a = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %zero = arith.constant dense<0.0> : tensor<2x2xf32>
  %square = linalg.matmul ins(%a, %a : tensor<2x2xf32>, tensor<2x2xf32>) outs(%zero : tensor<2x2xf32>) -> tensor<2x2xf32>
  %any = tensor.cast %square : tensor<2x2xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()

  %five = arith.constant 5 : i32
  %buffer = memref.alloc() : memref<2xi32>
  linalg.fill ins(%five : i32) outs(%buffer : memref<2xi32>)
  %unranked = memref.cast %buffer : memref<2xi32> to memref<*xi32>
  call @printMemrefI32(%unranked) : (memref<*xi32>) -> ()

  %number = arith.constant 2.5 : f32
  vector.print %number : f32
  return
}
