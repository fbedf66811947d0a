// y = x w for the constant w[k][n] = k - n, which is computed and packed once.
func.func @project(%x: tensor<?x64xf32>) -> tensor<?x96xf32> {
  %w = tensor.generate {
  ^bb0(%k: index, %n: index):
    %difference = arith.subi %k, %n : index
    %integer = arith.index_cast %difference : index to i32
    %value = arith.sitofp %integer : i32 to f32
    tensor.yield %value : f32
  } : tensor<64x96xf32>
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : tensor<?x64xf32>
  %empty = tensor.empty(%rows) : tensor<?x96xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x96xf32>) -> tensor<?x96xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x64xf32>, tensor<64x96xf32>) outs(%zeros : tensor<?x96xf32>) -> tensor<?x96xf32>
  return %y : tensor<?x96xf32>
}

// Reverses `x`, and asserts in each worker that no element is negative.
func.func @reverse(%x: tensor<100000xf32>) -> tensor<100000xf32> {
  %last = arith.constant 99999 : index
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<100000xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%empty : tensor<100000xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %j = arith.subi %last, %i : index
    %value = tensor.extract %x[%j] : tensor<100000xf32>
    %valid = arith.cmpf oge, %value, %zero : f32
    cf.assert %valid, "a negative element"
    linalg.yield %value : f32
  } -> tensor<100000xf32>
  return %y : tensor<100000xf32>
}

// Returns how often its `constant` work has run.
func.func private @countRun() -> i32
func.func @runs() -> tensor<i32> {
  %c1 = arith.constant 1 : index
  %empty = tensor.empty() : tensor<i32>
  %count = braid.work items(%c1) outs(%empty : tensor<i32>) constant {
  ^bb0(%item: index, %out: memref<i32>):
    %n = func.call @countRun() : () -> i32
    memref.store %n, %out[] : memref<i32>
  } -> tensor<i32>
  return %count : tensor<i32>
}

func.func @firsts(%a: tensor<?xi8>, %b: tensor<?xi8>) -> i8 {
  %c0 = arith.constant 0 : index
  %x = tensor.extract %a[%c0] : tensor<?xi8>
  %y = tensor.extract %b[%c0] : tensor<?xi8>
  %sum = arith.addi %x, %y : i8
  return %sum : i8
}
