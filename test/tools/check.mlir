// --check fails on a wrong result, and writes nothing. Here the kernel reads
// the input's only character, so the reference finds none.
// RUN: echo precious > %t.npy
// RUN: echo | not braid-run %s --check --output %t.npy 2>&1 | FileCheck %s
// RUN: grep -x precious %t.npy
// CHECK: error: check failed: 1 of the 3 values of output 0 differ from the reference; the first, at [1], is 10 and should be -1

func.func private @getchar() -> i32

func.func @main() -> tensor<3xf32> {
  %one = arith.constant 1.0 : f32
  %character = call @getchar() : () -> i32
  %read = arith.sitofp %character : i32 to f32
  %result = tensor.from_elements %one, %read, %one : tensor<3xf32>
  return %result : tensor<3xf32>
}
