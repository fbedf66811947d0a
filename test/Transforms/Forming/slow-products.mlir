// Each product that no tuned kernel takes gets a remark with the reason.
// RUN: braid-opt %s --braid-raise-contractions --braid-form-chains --verify-diagnostics -o /dev/null

!encoded = tensor<8x8xf32, "host">
func.func @encoded(%x: !encoded) -> !encoded {
  // expected-remark @+1 {{cannot tell how the encoding "host" lays out a tensor}}
  %y = linalg.matmul ins(%x, %x : !encoded, !encoded) outs(%x : !encoded) -> !encoded
  return %y : !encoded
}

func.func @buffers(%far: memref<8x8xf32, 2>, %n: memref<8x8xi32>, %m: memref<8x8xi32>, %x: memref<8x8xf32>) {
  // expected-remark @+1 {{the default memory space only}}
  linalg.matmul ins(%x, %x : memref<8x8xf32>, memref<8x8xf32>) outs(%far : memref<8x8xf32, 2>)
  // expected-remark @+1 {{no tuned kernel for i32}}
  linalg.matmul ins(%n, %n : memref<8x8xi32>, memref<8x8xi32>) outs(%m : memref<8x8xi32>)
  // expected-remark @+1 {{an output that is no input}}
  linalg.matmul ins(%x, %x : memref<8x8xf32>, memref<8x8xf32>) outs(%x : memref<8x8xf32>)
  return
}

!complex = tensor<8x8xcomplex<f32>>
func.func @elements(%z: !complex, %bits: tensor<8x8xi1>) -> (!complex, tensor<8x8xi1>) {
  // expected-remark @+1 {{no tuned kernel for complex<f32>}}
  %y = linalg.matmul ins(%z, %z : !complex, !complex) outs(%z : !complex) -> !complex
  // expected-remark @+1 {{no tuned kernel for i1}}
  %b = linalg.matmul ins(%bits, %bits : tensor<8x8xi1>, tensor<8x8xi1>) outs(%bits : tensor<8x8xi1>) -> tensor<8x8xi1>
  return %y, %b : !complex, tensor<8x8xi1>
}
