func.func @tiny(%a: tensor<3x2xf32>, %b: tensor<2x2xf32>) -> tensor<3x2xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<3x2xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<3x2xf32>) -> tensor<3x2xf32>
  %c = linalg.matmul ins(%a, %b : tensor<3x2xf32>, tensor<2x2xf32>)
      outs(%zeros : tensor<3x2xf32>) -> tensor<3x2xf32>
  return %c : tensor<3x2xf32>
}

// Only a checked call can report this failure.
func.func @asserting(%x: i1) -> i1 {
  cf.assert %x, "false"
  return %x : i1
}

// A function keeps its name, even if another's companion would have it.
func.func @named(%x: i32) -> i32 {
  return %x : i32
}
func.func @named_unchecked(%x: i32) -> i32 {
  return %x : i32
}
