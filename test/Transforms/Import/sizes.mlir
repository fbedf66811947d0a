// Dynamic sizes that disagree give an error, never an access outside an operand.
// DEFINE: %{says} = 2>&1 | FileCheck %s --check-prefix

// RUN: braid-run %s --entry add --sizes 5,5 --check
// RUN: not braid-run %s --entry add --sizes 5,4 %{says} ADD
// ADD: sizes disagree in {{.*}}: dimension 0 of input 0 must equal dimension 0 of input 1 (5 against 4)
func.func @add(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %sum = arith.addf %a, %b : tensor<?xf32>
  return %sum : tensor<?xf32>
}

// RUN: braid-run %s --entry window --sizes 9,3,7 --check
// RUN: not braid-run %s --entry window --sizes 8,3,7 %{says} WINDOW
// WINDOW: dimension 0 of input 0 must cover all that is read (8 against 9)
func.func @window(%x: memref<?xf32>, %w: memref<?xf32>, %y: memref<?xf32>) {
  linalg.conv_1d ins(%x, %w : memref<?xf32>, memref<?xf32>) outs(%y : memref<?xf32>)
  return
}

// RUN: not braid-run %s --entry cast --sizes 7 %{says} CAST
// CAST: sizes disagree in tensor.cast
func.func @cast(%x: tensor<?xf32>) -> tensor<8xf32> {
  %y = tensor.cast %x : tensor<?xf32> to tensor<8xf32>
  return %y : tensor<8xf32>
}

// RUN: braid-run %s --entry slice --sizes 6 --check
// RUN: not braid-run %s --entry slice --sizes 5 %{says} SLICE
// SLICE: sizes disagree in tensor.extract_slice
func.func @slice(%x: tensor<?xf32>) -> tensor<4xf32> {
  %y = tensor.extract_slice %x[2] [4] [1] : tensor<?xf32> to tensor<4xf32>
  return %y : tensor<4xf32>
}

// RUN: braid-run %s --entry heads --sizes 12 --check
// RUN: not braid-run %s --entry heads --sizes 13 %{says} HEADS
// HEADS: must equal the product of its parts (13 against 12)
func.func @heads(%x: tensor<?xf32>) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %size = tensor.dim %x, %c0 : tensor<?xf32>
  %heads = arith.divui %size, %c4 : index
  %y = tensor.expand_shape %x [[0, 1]] output_shape [%heads, 4] : tensor<?xf32> into tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// RUN: not braid-run %s --entry reshape --sizes 7 %{says} RESHAPE
// RUN: braid-run %s --entry reshape --sizes 6 --check
// RESHAPE: sizes disagree in tensor.reshape: {{.*}} (7 against 6)
func.func @reshape(%x: tensor<?xf32>) -> tensor<?x3xf32> {
  %shape = arith.constant dense<[2, 3]> : tensor<2xi64>
  %y = tensor.reshape %x(%shape) : (tensor<?xf32>, tensor<2xi64>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// A count of bytes that wrapped around would come to zero here.
// RUN: not braid-run %s --entry square --input 4294967296 %{says} HUGE
// RUN: not braid-run %s --entry square --input=-2 %{says} NEGATIVE
// HUGE: error: cannot allocate {{.*}} bytes or more
// NEGATIVE: error: {{.*}}a size is negative (-2 against 0)
func.func @square(%n: index) -> f32 {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %buffer = memref.alloc(%n, %n) : memref<?x?xf32>
  linalg.fill ins(%one : f32) outs(%buffer : memref<?x?xf32>)
  %first = memref.load %buffer[%c0, %c0] : memref<?x?xf32>
  return %first : f32
}
