// Helper functions, globals, assertions, scalars and several results.

// RUN: braid-run %s --entry scalars --input 2.5 --input=-7 --input 1 | FileCheck %s --check-prefix=SCALARS
// SCALARS: output 0: 3xf32 [2.5, 0, 7.5]
// SCALARS: output 1: i32 [49]
// SCALARS: output 2: f32 [2.5]
// SCALARS: output 3: 3xf32 [2.5, 0, 7.5]
func.func private @relu(%x: f32) -> f32 {
  %zero = arith.constant 0.0 : f32
  %y = arith.maximumf %x, %zero : f32
  return %y : f32
}

func.func @scalars(%factor: f32, %n: i32, %allowed: i1) -> (tensor<3xf32>, i32, f32, tensor<3xf32>) {
  // RUN: not braid-run %s --entry scalars --input 1 --input 1 --input 0 2>&1 | FileCheck %s --check-prefix=ASSERT
  // ASSERT: error: functions.mlir:[[@LINE+1]]:3: 100% "not" allowed
  cf.assert %allowed, "100% \"not\" allowed"
  %x = arith.constant dense<[1.0, -2.0, 3.0]> : tensor<3xf32>
  %y = linalg.map ins(%x : tensor<3xf32>) outs(%x : tensor<3xf32>) (%a: f32, %out: f32) {
    %b = arith.mulf %a, %factor : f32
    %c = func.call @relu(%b) : (f32) -> f32
    linalg.yield %c : f32
  }
  %square = arith.muli %n, %n : i32
  return %y, %square, %factor, %y : tensor<3xf32>, i32, f32, tensor<3xf32>
}

// Recursion cannot be inlined, and has several blocks.
// RUN: braid-run %s --entry doubled --input 5 | FileCheck %s --check-prefix=DOUBLED
// DOUBLED: output 0: 2xi64 [32, 96]
func.func private @double(%x: tensor<2xi64>, %times: index) -> tensor<2xi64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %done = arith.cmpi eq, %times, %c0 : index
  %result = scf.if %done -> tensor<2xi64> {
    scf.yield %x : tensor<2xi64>
  } else {
    %twice = arith.addi %x, %x : tensor<2xi64>
    %left = arith.subi %times, %c1 : index
    %rest = func.call @double(%twice, %left) : (tensor<2xi64>, index) -> tensor<2xi64>
    scf.yield %rest : tensor<2xi64>
  }
  return %result : tensor<2xi64>
}

func.func @doubled(%times: index) -> tensor<2xi64> {
  %x = arith.constant dense<[1, 3]> : tensor<2xi64>
  %y = call @double(%x, %times) : (tensor<2xi64>, index) -> tensor<2xi64>
  return %y : tensor<2xi64>
}

// RUN: braid-run %s --entry branches --input 0 | FileCheck %s --check-prefix=BRANCHES
// BRANCHES: output 0: 2xf32 [-1, -2]
func.func @branches(%keep: i1) -> tensor<2xf32> {
  %x = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  cf.cond_br %keep, ^end(%x : tensor<2xf32>), ^negate
^negate:
  %y = arith.negf %x : tensor<2xf32>
  cf.br ^end(%y : tensor<2xf32>)
^end(%z: tensor<2xf32>):
  return %z : tensor<2xf32>
}

// RUN: braid-run %s --entry globals | FileCheck %s --check-prefix=GLOBALS
// GLOBALS: output 0: 2xi32 [11, 22]
// GLOBALS: output 1: i32 [42]
ml_program.global private mutable @state(dense<[1, 2]> : tensor<2xi32>) : tensor<2xi32>
ml_program.global private @step(dense<[10, 20]> : tensor<2xi32>) : tensor<2xi32>
memref.global @counter : memref<i32> = dense<41>

func.func @globals() -> (tensor<2xi32>, i32) {
  %old = ml_program.global_load @state : tensor<2xi32>
  %step = ml_program.global_load_const @step : tensor<2xi32>
  %new = arith.addi %old, %step : tensor<2xi32>
  ml_program.global_store @state = %new : tensor<2xi32>
  %stored = ml_program.global_load @state : tensor<2xi32>

  %counter = memref.get_global @counter : memref<i32>
  %one = arith.constant 1 : i32
  %count = memref.load %counter[] : memref<i32>
  %next = arith.addi %count, %one : i32
  memref.store %next, %counter[] : memref<i32>
  %again = memref.load %counter[] : memref<i32>
  return %stored, %again : tensor<2xi32>, i32
}

// The size of the result is known only once the function has run.
// RUN: braid-run %s --entry counted --sizes 9 --check | FileCheck %s --check-prefix=PASSED
// PASSED: check passed
func.func @counted(%flags: tensor<?xi32>) -> tensor<?xi32> {
  %zero = arith.constant dense<0> : tensor<i32>
  %sum = linalg.reduce { arith.addi } ins(%flags : tensor<?xi32>) outs(%zero : tensor<i32>) dimensions = [0]
  %count = tensor.extract %sum[] : tensor<i32>
  %size = arith.index_cast %count : i32 to index
  %front = tensor.extract_slice %flags[0] [%size] [1] : tensor<?xi32> to tensor<?xi32>
  return %front : tensor<?xi32>
}

// RUN: braid-run %s --entry recurrent --check --explain | FileCheck %s --check-prefix=PASSED
func.func @recurrent(%x: tensor<9x33xf32>, %w: tensor<33x33xf32>) -> tensor<9x33xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %last = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %x) -> tensor<9x33xf32> {
    %sum = linalg.matmul ins(%h, %w : tensor<9x33xf32>, tensor<33x33xf32>) outs(%x : tensor<9x33xf32>) -> tensor<9x33xf32>
    %next = math.tanh %sum : tensor<9x33xf32>
    scf.yield %next : tensor<9x33xf32>
  }
  return %last : tensor<9x33xf32>
}

// RUN: not braid-run %s --entry undefined 2>&1 | FileCheck %s --check-prefix=UNDEFINED
// UNDEFINED: functions.mlir:[[@LINE+1]]:1: error: 'nowhere' is declared, but nothing defines it
func.func private @nowhere() -> f32
func.func @undefined() -> f32 {
  %x = call @nowhere() : () -> f32
  return %x : f32
}
