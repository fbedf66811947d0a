// RUN: braid-opt %s --braid-widen-accumulators | FileCheck %s

// CHECK-LABEL: @half_sum
// CHECK:         %[[SUM:.*]] = linalg.generic
// CHECK:           arith.addf {{.*}} : f32
// CHECK:         linalg.copy ins(%[[SUM]] : tensor<4xf32>) outs({{.*}} : tensor<4xf16>)
func.func @half_sum(%x: tensor<4x9xf16>, %start: tensor<4xf16>) -> tensor<4xf16> {
  %0 = linalg.reduce { arith.addf } ins(%x : tensor<4x9xf16>) outs(%start : tensor<4xf16>) dimensions = [1]
  return %0 : tensor<4xf16>
}

// CHECK-LABEL: @pointwise_stays_narrow
// CHECK-NOT:     f32
func.func @pointwise_stays_narrow(%x: tensor<4xf16>) -> tensor<4xf16> {
  %0 = linalg.add ins(%x, %x : tensor<4xf16>, tensor<4xf16>) outs(%x : tensor<4xf16>) -> tensor<4xf16>
  return %0 : tensor<4xf16>
}
