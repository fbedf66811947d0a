// RUN: braid-opt %s --braid-to-vector=target=haswell | FileCheck %s
// RUN: braid-run %s --check --entry map
// RUN: braid-run %s --check --entry epilogue
// RUN: braid-run %s --check --entry reduction

#all = affine_map<(m, n) -> (m, n)>
#map = {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]}
!x = tensor<5x37xf32>

// Only a vector in which some lane takes the branch runs it, a lane at a time.
// CHECK-LABEL: func @map
// CHECK: %[[ANY:.*]] = vector.reduction <or>
// CHECK: scf.if %[[ANY]]
// CHECK:   scf.for
// CHECK:     scf.if
func.func @map(%x: !x, %table: tensor<37xf32>) -> !x {
  %half = arith.constant 0.5 : f32
  %r = linalg.generic #map ins(%x : !x) outs(%x : !x) {
  ^bb0(%a: f32, %out: f32):
    %n = linalg.index 1 : index
    %large = arith.cmpf ogt, %a, %half : f32
    %b = scf.if %large -> f32 {
      %other = tensor.extract %table[%n] : tensor<37xf32>
      scf.yield %other : f32
    } else {
      scf.yield %a : f32
    }
    linalg.yield %b : f32
  } -> !x
  return %r : !x
}

// The condition is the same in all lanes, but the result is not.
func.func @epilogue(%lhs: tensor<5x9xf32>, %rhs: tensor<9x37xf32>) -> !x {
  %zero = arith.constant dense<0.0> : !x
  %two = arith.constant 2 : index
  %x = linalg.matmul ins(%lhs, %rhs : tensor<5x9xf32>, tensor<9x37xf32>) outs(%zero : !x) -> !x
  %r = linalg.generic #map ins(%x : !x) outs(%zero : !x) {
  ^bb0(%a: f32, %out: f32):
    %m = linalg.index 0 : index
    %third = arith.cmpi eq, %m, %two : index
    %b = scf.if %third -> f32 {
      %square = arith.mulf %a, %a : f32
      scf.yield %square : f32
    } else {
      scf.yield %a : f32
    }
    linalg.yield %b : f32
  } -> !x
  return %r : !x
}

func.func @reduction(%x: !x) -> tensor<37xf32> {
  %zero = arith.constant dense<0.0> : tensor<37xf32>
  %r = linalg.reduce ins(%x : !x) outs(%zero : tensor<37xf32>) dimensions = [0] (%a: f32, %sofar: f32) {
    %larger = arith.cmpf ogt, %a, %sofar : f32
    %next = scf.if %larger -> f32 {
      %sum = arith.addf %a, %sofar : f32
      scf.yield %sum : f32
    } else {
      scf.yield %sofar : f32
    }
    linalg.yield %next : f32
  }
  return %r : tensor<37xf32>
}
