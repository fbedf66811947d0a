// What upstream's dialects cannot express gets a located error.
// RUN: braid-opt %s --braid-to-gpu=target=sm_80 --split-input-file --verify-diagnostics

func.func @remainder(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{upstream cannot lower 'arith.remf' in a kernel}}
  %r = arith.remf %x, %y : tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

// expected-error @+1 {{each call copies globals to the GPU, so they must be constant}}
memref.global "private" @total : memref<4xf32> = dense<0.0>

func.func @count(%x: memref<4xf32>) {
  %total = memref.get_global @total : memref<4xf32>
  linalg.add ins(%total, %x : memref<4xf32>, memref<4xf32>) outs(%total : memref<4xf32>)
  return
}

// -----

// expected-error @+1 {{takes the default memory space only}}
func.func @shared(%x: memref<4xf32, 3>) {
  return
}

// -----

func.func private @outside(tensor<4xf32>)

func.func @calls(%x: tensor<4xf32>) {
  // expected-error @+1 {{'func.call' cannot run on a GPU}}
  call @outside(%x) : (tensor<4xf32>) -> ()
  return
}
