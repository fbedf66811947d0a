// RUN: braid-opt %s --braid-prepare | FileCheck %s --implicit-check-not=tosa. --implicit-check-not=@helper

func.func private @helper(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = tosa.abs %x : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: @calls_and_tosa_become_linalg
// CHECK:         linalg.generic
// CHECK:           math.absf
func.func @calls_and_tosa_become_linalg(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = call @helper(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: @gather_becomes_a_generic
// CHECK:         linalg.generic
// CHECK:           tensor.extract %arg0
func.func @gather_becomes_a_generic(%x: tensor<9x4xf32>, %at: tensor<3x1xindex>) -> tensor<3x4xf32> {
  %0 = tensor.gather %x[%at] gather_dims([0]) : (tensor<9x4xf32>, tensor<3x1xindex>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}
