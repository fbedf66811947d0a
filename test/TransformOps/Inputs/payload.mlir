func.func @chosen(%a: tensor<64x16xf32>, %b: tensor<16x64xf32>, %c: tensor<64x16xf32>) -> tensor<64x16xf32> {
  %wide = arith.constant dense<0.0> : tensor<64x64xf32>
  %narrow = arith.constant dense<0.0> : tensor<64x16xf32>
  %h = linalg.matmul ins(%a, %b : tensor<64x16xf32>, tensor<16x64xf32>) outs(%wide : tensor<64x64xf32>) -> tensor<64x64xf32>
  %y = linalg.matmul ins(%h, %c : tensor<64x64xf32>, tensor<64x16xf32>) outs(%narrow : tensor<64x16xf32>) -> tensor<64x16xf32>
  return %y : tensor<64x16xf32>
}

func.func @other(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %y = linalg.matmul ins(%a, %a : tensor<8x8xf32>, tensor<8x8xf32>) outs(%a : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}
