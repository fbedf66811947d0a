// --check points at values that nothing has set, as they explain any difference.
// RUN: not braid-run %s --check --entry product 2>&1 | FileCheck %s

func.func @product(%x: tensor<5x7xf32>, %w: tensor<7x3xf32>) -> tensor<5x3xf32> {
  %sums = tensor.empty() : tensor<5x3xf32>
  // CHECK: undefined.mlir:[[@LINE+2]]:8: error: {{.*}} adds to an uninitialised accumulator
  // CHECK: undefined.mlir:[[@LINE-2]]:11: note: these values are never set; use linalg.fill
  %y = linalg.matmul ins(%x, %w : tensor<5x7xf32>, tensor<7x3xf32>) outs(%sums : tensor<5x3xf32>) -> tensor<5x3xf32>
  return %y : tensor<5x3xf32>
}
