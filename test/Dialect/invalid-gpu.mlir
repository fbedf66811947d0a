// RUN: braid-opt %s -split-input-file -verify-diagnostics

func.func @fetch_to_memory(%x: memref<64x64xf16>, %tile: memref<8x64xf16>, %i: index) {
  // expected-error @+1 {{needs a tile in #braid.shared}}
  braid.ukernel.fetch %x[%i, %i] into %tile permutation = [0, 1] : memref<64x64xf16>, memref<8x64xf16>
  return
}

// -----

!tile = memref<8x64xf16, #braid.shared<pitch = 144>>
func.func @permutation(%x: memref<64x64xf16>, %tile: !tile, %i: index) {
  // expected-error @+1 {{needs an offset for each dimension, and a permutation of them}}
  braid.ukernel.fetch %x[%i, %i] into %tile permutation = [1, 1] : memref<64x64xf16>, !tile
  return
}

// -----

!tile = memref<8x64xf16, #braid.shared<pitch = 144>>
func.func @ring(%x: memref<64x64xf16>, %tile: !tile, %i: index) {
  // expected-error @+1 {{a ring has from 1 to 8 tiles}}
  braid.ukernel.fetch %x[%i, %i] into %tile permutation = [0, 1] ring = 9 : memref<64x64xf16>, !tile
  return
}

// -----

!tile = memref<8x64xf16, #braid.shared<pitch = 144>>
func.func @steps(%x: memref<64x64xf16>, %tile: !tile, %i: index) {
  // expected-error @+1 {{'steps' needs a positive number for each dimension}}
  braid.ukernel.fetch %x[%i, %i] into %tile permutation = [0, 1] steps = [0, 1] : memref<64x64xf16>, !tile
  return
}

// -----

!tile = memref<8x64xf16, #braid.shared<pitch = 144>>
func.func @store_from_shared(%x: memref<64x64xf16>, %tile: !tile, %i: index) {
  // expected-error @+1 {{needs a tile in #braid.fragment}}
  braid.ukernel.store %tile into %x[%i, %i] permutation = [0, 1] : !tile, memref<64x64xf16>
  return
}

// -----

!sums = memref<16x64xf32, #braid.fragment<row_warps = 1>>
func.func @overhang(%x: memref<64x64xf16>, %sums: !sums, %i: index) {
  // expected-error @+1 {{'overhangs' must list dimensions of the tile}}
  braid.ukernel.store %sums into %x[%i, %i] permutation = [0, 1] overhangs = [2] : !sums, memref<64x64xf16>
  return
}

// -----

!sums = memref<16x64xf32, #braid.fragment<row_warps = 1>>
func.func @conversion(%x: memref<64x64xi32>, %sums: !sums, %i: index) {
  // expected-error @+1 {{converts between float types only}}
  braid.ukernel.store %sums into %x[%i, %i] permutation = [0, 1] : !sums, memref<64x64xi32>
  return
}

// -----

func.func @tile(%offset: i32) {
  // expected-error @+1 {{needs a type in #braid.shared}}
  %tile = braid.gpu.tile %offset : memref<8x64xf16>
  return
}

// -----

func.func @box(%x: memref<64x64xf16>, %n: index) {
  // expected-error @+1 {{needs from 1 to 5 dimensions in each list}}
  %map = braid.gpu.describe %x sizes(%n, %n) strides(%n, %n) box = [64] steps = [1, 1] swizzle = 128
      : memref<64x64xf16>
  return
}

// -----

// expected-error @+1 {{a swizzle of 32, 64 or 128 bytes and a multiple of 8 rows}}
!tile = memref<8x64xf16, #braid.shared<swizzle = 48, rows = 8>>

// -----

// expected-error @+1 {{a cluster has one block or two}}
#launch = #braid.launch<threads = 128, cluster = 3>
