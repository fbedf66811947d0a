// Each item records the size of the team that runs it.
func.func private @teamSize() -> i32
func.func @teams() -> tensor<4096xi32> {
  %items = arith.constant 4096 : index
  %empty = tensor.empty() : tensor<4096xi32>
  %sizes = braid.work items(%items) outs(%empty : tensor<4096xi32>) {
  ^bb0(%item: index, %out: memref<4096xi32>):
    %size = func.call @teamSize() : () -> i32
    memref.store %size, %out[%item] : memref<4096xi32>
  } -> tensor<4096xi32>
  return %sizes : tensor<4096xi32>
}
