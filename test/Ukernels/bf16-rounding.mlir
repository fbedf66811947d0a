// A kernel with x86's bf16 dot products rounds with the matching instruction.

// RUN: braid-compile %s --target=znver4 --emit=asm -o - | FileCheck %s
// RUN: braid-compile %s --target=skylake-avx512 --emit=asm -o - | FileCheck %s --check-prefix=WIDE

// CHECK-DAG: vdpbf16ps
// CHECK-DAG: vcvtneps2bf16 {{.*}}zmm

// WIDE-NOT: {{vdpbf16ps|vcvtneps2bf16}}
// WIDE:     vfmadd
// WIDE-NOT: {{vdpbf16ps|vcvtneps2bf16}}
func.func @main(%a: tensor<48x64xbf16>, %b: tensor<64x64xbf16>) -> tensor<48x64xbf16> {
  %zero = arith.constant dense<0.0> : tensor<48x64xf32>
  %sum = linalg.matmul ins(%a, %b : tensor<48x64xbf16>, tensor<64x64xbf16>)
      outs(%zero : tensor<48x64xf32>) -> tensor<48x64xf32>
  %narrow = arith.truncf %sum : tensor<48x64xf32> to tensor<48x64xbf16>
  return %narrow : tensor<48x64xbf16>
}
