// A provider from a plugin steers the planner, and gets the layout that it asks for.
// DEFINE: %{opt} = braid-opt %s --load-dialect-plugin=%braid_libs/ToyProvider.so \
// DEFINE:   --braid-attach-target="target=haswell threads=1" --braid-form-chains

// The two differ only in what they charge for a block of more than 32 steps.
// RUN: %{opt} --braid-plan=provider=#toy.deep | FileCheck %s --check-prefix=DEEP
// RUN: %{opt} --braid-plan=provider=#toy.shallow | FileCheck %s --check-prefix=SHALLOW
// DEEP-NOT: k = {{[0-9]+}}
// DEEP:     provider = #toy.deep
// SHALLOW:  nest = [{{.*}}k = 32{{.*}}provider = #toy.shallow

// Both want slabs of 24 columns, which no register tile of Braid's own has here.
// RUN: %{opt} --braid-plan=provider=#toy.deep --braid-tile | FileCheck %s --check-prefix=SLABS
// RUN: %{opt} --braid-plan --braid-tile | FileCheck %s --check-prefix=DEFAULT
// SLABS:       braid.work {{.*}} outs({{.*}} : tensor<4x128x24xf32>) constant
// SLABS:         braid.ukernel.pack
// SLABS:       braid.ukernel.gemm ins({{.*}}, memref<128x24xf32, strided<[24, 1], offset: ?>>)
// SLABS-SAME:    provider = #toy.deep
// DEFAULT-NOT: x24xf32

// It takes no epilogue, so the activation is a step of its own.
// SLABS-NOT:   epilogue
// SLABS:       braid.ukernel.map
// DEFAULT:     braid.ukernel.gemm {{.*}} epilogue
// DEFAULT-NOT: x24xf32

// RUN: braid-opt %s --load-dialect-plugin=%braid_libs/ToyProvider.so --braid-attach-target \
// RUN:   --braid-form-chains --braid-plan=provider=#toy.shallow --braid-tile --braid-expand-ukernels -o %t
// RUN: FileCheck %s --check-prefix=EXPANDED < %t
// RUN: braid-run %t --output %t.toy.npy
// RUN: braid-run %s --output %t.own.npy
// RUN: %python -c 'import sys, numpy as n; a, b = map(n.load, sys.argv[1:]); assert a.any(); \
// RUN:   n.testing.assert_allclose(a, b, atol=1e-4, equal_nan=False)' %t.toy.npy %t.own.npy
// EXPANDED: linalg.contract

func.func @layer(%x: tensor<64x128xf32>) -> tensor<64x96xf32> {
  %zero = arith.constant dense<0.0> : tensor<64x96xf32>
  %e = tensor.empty() : tensor<128x96xf32>
  %w = linalg.generic {indexing_maps = [affine_map<(k, n) -> (k, n)>], iterator_types = ["parallel", "parallel"]}
      outs(%e : tensor<128x96xf32>) {
  ^bb0(%unused: f32):
    %k = linalg.index 0 : index
    %n = linalg.index 1 : index
    %mixed = arith.muli %k, %n : index
    %integer = arith.index_cast %mixed : index to i32
    %angle = arith.sitofp %integer : i32 to f32
    %weight = math.cos %angle : f32
    linalg.yield %weight : f32
  } -> tensor<128x96xf32>
  %y = linalg.matmul ins(%x, %w : tensor<64x128xf32>, tensor<128x96xf32>)
      outs(%zero : tensor<64x96xf32>) -> tensor<64x96xf32>
  %r = arith.maximumf %y, %zero : tensor<64x96xf32>
  return %r : tensor<64x96xf32>
}
