// Linalg on memrefs. A written argument is an input and also an output.

// RUN: braid-run %s --entry accumulate --explain --check | FileCheck %s --check-prefix=TUNED
// RUN: braid-run %s --entry overwrite --explain --check --sizes 37,19,19,45,37,45 | FileCheck %s --check-prefix=TUNED
// RUN: braid-run %s --entry views --explain --check | FileCheck %s --check-prefix=TUNED
// RUN: braid-run %s --entry power --explain --check | FileCheck %s --check-prefix=TUNED
// TUNED: lanes
// TUNED: check passed

func.func @accumulate(%a: memref<37x19xf32>, %b: memref<19x45xf32>, %c: memref<37x45xf32>) {
  linalg.matmul ins(%a, %b : memref<37x19xf32>, memref<19x45xf32>) outs(%c : memref<37x45xf32>)
  return
}

func.func @overwrite(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<?x?xf32>)
  linalg.matmul ins(%a, %b : memref<?x?xf32>, memref<?x?xf32>) outs(%c : memref<?x?xf32>)
  return
}

// The operands are windows of one buffer.
func.func @views(%all: memref<64x64xf32>) {
  %a = memref.subview %all[0, 1] [20, 30] [1, 2] : memref<64x64xf32> to memref<20x30xf32, strided<[64, 2], offset: 1>>
  %b = memref.subview %all[0, 0] [30, 17] [1, 1] : memref<64x64xf32> to memref<30x17xf32, strided<[64, 1]>>
  %c = memref.subview %all[40, 3] [20, 17] [1, 1] : memref<64x64xf32> to memref<20x17xf32, strided<[64, 1], offset: 2563>>
  linalg.matmul ins(%a, %b : memref<20x30xf32, strided<[64, 2], offset: 1>>, memref<30x17xf32, strided<[64, 1]>>)
      outs(%c : memref<20x17xf32, strided<[64, 1], offset: 2563>>)
  return
}

// Each product reads what the last one wrote.
func.func @power(%x: memref<24x24xf32>, %w: memref<24x24xf32>) {
  %zero = arith.constant 0.0 : f32
  %next = memref.alloc() : memref<24x24xf32>
  affine.for %i = 0 to 3 {
    linalg.fill ins(%zero : f32) outs(%next : memref<24x24xf32>)
    linalg.matmul ins(%x, %w : memref<24x24xf32>, memref<24x24xf32>) outs(%next : memref<24x24xf32>)
    memref.copy %next, %x : memref<24x24xf32> to memref<24x24xf32>
  }
  memref.dealloc %next : memref<24x24xf32>
  return
}

// RUN: braid-run %s --entry softmax | FileCheck %s --check-prefix=SOFTMAX
// RUN: braid-run %s --entry softmax --check
// SOFTMAX: output 0: 2x2xf32 [0.5, 0.5, 0.268941, 0.731059]
memref.global "private" constant @scores : memref<2x2xf32> = dense<[[3.0, 3.0], [1.0, 2.0]]>
func.func @softmax(%out: memref<2x2xf32>) {
  %in = memref.get_global @scores : memref<2x2xf32>
  linalg.softmax dimension(1) ins(%in : memref<2x2xf32>) outs(%out : memref<2x2xf32>)
  return
}

// A sum in bf16 would stop at 256, in the kernel or in the reference.
// RUN: braid-run %s --entry narrow | FileCheck %s --check-prefix=NARROW
// RUN: braid-run %s --entry narrow --check
// NARROW: output 0: 1x2xbf16 [1024, 1024]
// NARROW: output 1: 1xbf16 [1024]
func.func @narrow(%product: memref<1x2xbf16>, %sum: memref<1xbf16>) {
  %zero = arith.constant 0.0 : bf16
  %one = arith.constant 1.0 : bf16
  %a = memref.alloc() : memref<1x1024xbf16>
  %b = memref.alloca() : memref<1024x2xbf16>
  linalg.fill ins(%one : bf16) outs(%a : memref<1x1024xbf16>)
  linalg.fill ins(%one : bf16) outs(%b : memref<1024x2xbf16>)
  linalg.fill ins(%zero : bf16) outs(%product : memref<1x2xbf16>)
  linalg.matmul ins(%a, %b : memref<1x1024xbf16>, memref<1024x2xbf16>) outs(%product : memref<1x2xbf16>)
  linalg.fill ins(%zero : bf16) outs(%sum : memref<1xbf16>)
  linalg.reduce { arith.addf } ins(%a : memref<1x1024xbf16>) outs(%sum : memref<1xbf16>) dimensions = [1]
  return
}

// RUN: braid-run %s --entry returned | FileCheck %s --check-prefix=RETURNED
// RETURNED: output 0: 2xf32 [3, 1]
func.func @returned() -> memref<2xf32, strided<[2]>> {
  %all = memref.get_global @scores : memref<2x2xf32>
  %column = memref.subview %all[0, 0] [2, 1] [1, 1] : memref<2x2xf32> to memref<2xf32, strided<[2]>>
  return %column : memref<2xf32, strided<[2]>>
}
