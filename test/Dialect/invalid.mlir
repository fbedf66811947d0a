// RUN: braid-opt %s -split-input-file -verify-diagnostics

func.func @yield(%x: tensor<4xf32>) {
  %r = braid.chain -> tensor<5xf32> {
    // expected-error @+1 {{must yield the types of the chain's results}}
    braid.yield %x : tensor<4xf32>
  }
  return
}

// -----

func.func @dimension(%x: tensor<4xf32>) {
  // expected-error @+1 {{dimension -1 is outside rank 1}}
  %r = braid.softmax %x dimension = -1 : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{the tile of loop 'm' must be from 1 to 2^40, not 0}}
#s = #braid.schedule<parallel = [m = 0]>

// -----

// expected-error @+1 {{a register tile has at most 32 rows and vectors}}
#p = #braid.vector<rows = 1000>

// -----

func.func @argument(%n: index, %x: tensor<4xf32>) {
  // expected-error @+1 {{argument of type 'memref<5xf32>' cannot stand for 'tensor<4xf32>'}}
  %r = braid.work items(%n) outs(%x : tensor<4xf32>) {
  ^bb0(%item: index, %out: memref<5xf32>):
  } -> tensor<4xf32>
  return
}

// -----

func.func @scratch(%n: index, %x: memref<4xf32>) {
  braid.work items(%n) outs(%x : memref<4xf32>) {
  ^bb0(%item: index, %out: memref<4xf32>):
    // expected-error @+1 {{sizes must be defined outside the work op}}
    %tile = braid.scratch(%item) : memref<?xf32>
  }
  return
}

// -----

#maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
         affine_map<(m, n, k) -> (m, n)>]
func.func @extent(%a: memref<4x3xf32>, %b: memref<2x8xf32>, %c: memref<4x8xf32>) {
  // expected-error @+1 {{blocks disagree on the extent of loop 2}}
  braid.ukernel.gemm ins(%a, %b : memref<4x3xf32>, memref<2x8xf32>) outs(%c : memref<4x8xf32>)
      {indexing_maps = #maps, lanes = 1}
  return
}

// -----

#maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
         affine_map<(m, n, k) -> (m, n)>]
func.func @rows(%a: memref<4x4xf32>) {
  // expected-error @+1 {{'rows' must be another loop, of the output}}
  braid.ukernel.gemm ins(%a, %a : memref<4x4xf32>, memref<4x4xf32>) outs(%a : memref<4x4xf32>)
      {indexing_maps = #maps, lanes = 1, rows = 2}
  return
}

// -----

func.func @body(%a: memref<4xf32>) {
  // expected-error @+1 {{region must take 'index'}}
  braid.ukernel.map outs(%a : memref<4xf32>) {
  ^bb0(%x: f32):
    braid.yield %x : f32
  } {indexing_maps = []}
  return
}

// -----

func.func @pack(%a: memref<4x8xf32>) {
  // expected-error @+1 {{the output must have the source's shape, permuted}}
  braid.ukernel.pack ins(%a : memref<4x8xf32>) outs(%a : memref<4x8xf32>) permutation = [1, 0]
  return
}

// -----

func.func @statistics(%s: memref<4x8xf32>, %r: memref<4xf32>) {
  // expected-error @+1 {{statistics must be like the scores without 'dimension'}}
  braid.ukernel.softmax outs(%s, %r, %r, %r : memref<4x8xf32>, memref<4xf32>, memref<4xf32>, memref<4xf32>) dimension = 0
  return
}

// -----

func.func @reduce_start(%x: memref<4xf32>, %out: memref<f32>, %start: f64, %n: index) {
  // expected-error @+1 {{a start must be a scalar or a block of its output's type}}
  braid.ukernel.reduce ins(%x : memref<4xf32>) starts(%start : f64) outs(%out : memref<f32>) sizes(%n) {
  ^bb0(%i: index, %a: f32, %sofar: f32):
    braid.yield %a : f32
  } {indexing_maps = [affine_map<(i) -> (i)>]}
  return
}

// -----

func.func @lookup_padding(%table: memref<4xf32>, %i: index, %filler: f32) -> f32 {
  // expected-error @+1 {{needs a filler just if some of its dimensions are padded}}
  %0 = braid.lookup %table[%i] padded [1] with %filler : memref<4xf32>
  return %0 : f32
}
