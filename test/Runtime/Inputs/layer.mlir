// y = x w, where each element of w is WEIGHT.
memref.global constant @weights : memref<32x32xf32> = dense<WEIGHT>

func.func private @load() -> tensor<32x32xf32> attributes {no_inline} {
  %buffer = memref.get_global @weights : memref<32x32xf32>
  %w = bufferization.to_tensor %buffer restrict : memref<32x32xf32> to tensor<32x32xf32>
  return %w : tensor<32x32xf32>
}

func.func @forward(%x: tensor<201x32xf32>) -> tensor<201x32xf32> {
  %w = call @load() : () -> tensor<32x32xf32>
  %zero = arith.constant dense<0.0> : tensor<201x32xf32>
  %y = linalg.matmul ins(%x, %w : tensor<201x32xf32>, tensor<32x32xf32>) outs(%zero : tensor<201x32xf32>) -> tensor<201x32xf32>
  return %y : tensor<201x32xf32>
}
