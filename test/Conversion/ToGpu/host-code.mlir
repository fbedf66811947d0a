// The host loops around kernels, reads a result of theirs, and frees all that they needed.
// RUN: braid-opt %s --braid-to-gpu=target=sm_90a | mlir-opt -o %t \
// RUN:   --gpu-lower-to-nvvm-pipeline="cubin-format=isa cubin-chip=sm_90a cubin-features=+ptx83"

// Buffers of 4 KiB come and go in each of twenty calls, and the device has room for eight.
// RUN: %emulated BRAID_EMULATOR_MEMORY=32768 mlir-runner %t -e main --entry-point-result=f32 \
// RUN:   --shared-libs=%braid_build/test/Emulator/libmlir_cuda_runtime.so | FileCheck %s

// The i-th call gives 32^3 for an even i, and twice that for an odd one.
// CHECK: 9.830400e+05

!matrix = tensor<32x32xf32>

func.func @power(%steps: index, %doubles: i1) -> f32 attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !matrix
  %ones = arith.constant dense<1.0> : !matrix
  %power = scf.for %i = %c0 to %steps step %c1 iter_args(%last = %ones) -> !matrix {
    %next = linalg.matmul ins(%last, %ones : !matrix, !matrix) outs(%zeros : !matrix) -> !matrix
    scf.yield %next : !matrix
  }
  %chosen = scf.if %doubles -> !matrix {
    %twice = arith.addf %power, %power : !matrix
    scf.yield %twice : !matrix
  } else {
    scf.yield %power : !matrix
  }
  %corner = tensor.extract %chosen[%c1, %c1] : !matrix
  return %corner : f32
}

func.func @main() -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %calls = arith.constant 20 : index
  %zero = arith.constant 0.0 : f32
  %total = scf.for %i = %c0 to %calls step %c1 iter_args(%sum = %zero) -> f32 {
    %odd = arith.index_cast %i : index to i1
    %corner = func.call @power(%c3, %odd) : (index, i1) -> f32
    %next = arith.addf %sum, %corner : f32
    scf.yield %next : f32
  }
  return %total : f32
}
