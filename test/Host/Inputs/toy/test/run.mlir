// Upstream's passes finish what Braid and the host's own passes leave, and the result is right.
// RUN: toy-opt %s --toy-pipeline --toy-remove-probes -o %t.mlir
// RUN: not grep linalg.matmul %t.mlir
// RUN: mlir-opt %t.mlir --one-shot-bufferize=bufferize-function-boundaries \
// RUN:   --convert-linalg-to-loops --lower-vector-mask --convert-vector-to-scf \
// RUN:   --expand-strided-metadata --lower-affine --convert-scf-to-cf --convert-vector-to-llvm \
// RUN:   --convert-to-llvm --reconcile-unrealized-casts \
// RUN: | mlir-runner --entry-point-result=void --shared-libs=%llvm_libs/libmlir_runner_utils.so \
// RUN:   --shared-libs=%llvm_libs/libmlir_c_runner_utils.so | FileCheck %s
// CHECK: [37, 54]
// CHECK-NEXT: [81, 118]

// The one call has registered all that Braid's own way to LLVM needs.
// RUN: toy-opt %s --toy-remove-probes --braid-cpu-pipeline | FileCheck %s --check-prefix=LLVM
// LLVM: llvm.func @braid_cube

func.func private @printMemrefF32(tensor<*xf32>)

func.func @cube(%x: tensor<2x2xf32>) -> tensor<2x2xf32> attributes {toy.hot} {
  %zero = arith.constant dense<0.0> : tensor<2x2xf32>
  %square = linalg.matmul ins(%x, %x : tensor<2x2xf32>, tensor<2x2xf32>)
      outs(%zero : tensor<2x2xf32>) -> tensor<2x2xf32>
  %seen = "toy.probe"(%square) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %cube = linalg.matmul ins(%seen, %x : tensor<2x2xf32>, tensor<2x2xf32>)
      outs(%zero : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %cube : tensor<2x2xf32>
}

func.func @main() {
  %x = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %y = call @cube(%x) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %any = tensor.cast %y : tensor<2x2xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}
