// Braid compiles the hot function around an op that it does not know, and leaves the other alone.
// RUN: toy-opt %s --toy-pipeline --mlir-print-debuginfo --mlir-print-local-scope -o %t.mlir
// RUN: FileCheck %s --implicit-check-not=braid --implicit-check-not=dlti < %t.mlir

// CHECK: module attributes {toy.version = 3 : i64}
// CHECK: func.func @hot(%{{.*}} {toy.input} {{.*}} attributes {toy.hot}
// CHECK: vector.fma {{.*}}"model.py":1:1
// CHECK: } {in_bounds, toy.activation, toy.first, toy.second, toy.weights}
// CHECK: "toy.probe"({{.*}}) {toy.label = "hidden"} {{.*}} loc("model.py":5:1)
// CHECK: } {in_bounds, toy.scale, toy.shift}
// CHECK: func.func @cold
// CHECK-NEXT: linalg.matmul {toy.untouched} {{.*}} loc("model.py":8:1)

// A second run changes nothing.
// RUN: toy-opt %t.mlir --toy-pipeline --mlir-print-debuginfo --mlir-print-local-scope | diff %t.mlir -

module attributes {toy.version = 3} {
  func.func @hot(%x: tensor<48x16xf32> {toy.input}, %w: tensor<16x48xf32>) -> tensor<48x16xf32>
      attributes {toy.hot} {
    %wide = arith.constant dense<0.0> : tensor<48x48xf32>
    %narrow = arith.constant dense<0.0> : tensor<48x16xf32>
    %s = linalg.matmul {toy.first} ins(%x, %w : tensor<48x16xf32>, tensor<16x48xf32>)
        outs(%wide : tensor<48x48xf32>) -> tensor<48x48xf32> loc("model.py":1:1)
    %t = linalg.abs {toy.activation} ins(%s : tensor<48x48xf32>)
        outs(%wide : tensor<48x48xf32>) -> tensor<48x48xf32> loc("model.py":2:1)
    %p = linalg.softmax {toy.weights} dimension(1) ins(%t : tensor<48x48xf32>)
        outs(%wide : tensor<48x48xf32>) -> tensor<48x48xf32> loc("model.py":3:1)
    %h = linalg.matmul {toy.second} ins(%p, %x : tensor<48x48xf32>, tensor<48x16xf32>)
        outs(%narrow : tensor<48x16xf32>) -> tensor<48x16xf32> loc("model.py":4:1)
    %seen = "toy.probe"(%h) {toy.label = "hidden"} : (tensor<48x16xf32>) -> tensor<48x16xf32>
        loc("model.py":5:1)
    %scaled = linalg.mul {toy.scale} ins(%seen, %x : tensor<48x16xf32>, tensor<48x16xf32>)
        outs(%narrow : tensor<48x16xf32>) -> tensor<48x16xf32> loc("model.py":6:1)
    %y = linalg.add {toy.shift} ins(%scaled, %x : tensor<48x16xf32>, tensor<48x16xf32>)
        outs(%narrow : tensor<48x16xf32>) -> tensor<48x16xf32> loc("model.py":7:1)
    return %y : tensor<48x16xf32>
  }

  func.func @cold(%x: tensor<8x8xi32>) -> tensor<8x8xi32> {
    %y = linalg.matmul {toy.untouched} ins(%x, %x : tensor<8x8xi32>, tensor<8x8xi32>)
        outs(%x : tensor<8x8xi32>) -> tensor<8x8xi32> loc("model.py":8:1)
    return %y : tensor<8x8xi32>
  }
}
