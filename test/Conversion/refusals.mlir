// What no code generator could take gets a located error, and never ends in an abort.
// RUN: braid-opt %s --braid-cpu-pipeline=target=haswell --split-input-file --verify-diagnostics

// expected-error @+1 {{an entry point takes the default memory space only}}
func.func @far(%x: memref<4xf32, 1>) {
  return
}

// -----

func.func @length() -> index {
  // expected-error @+1 {{needs scalable vectors, which the target lacks}}
  %n = vector.vscale
  return %n : index
}

// -----

func.func @scalable(%x: f32) -> f32 {
  // expected-error @+1 {{needs scalable vectors, which the target lacks}}
  %v = vector.broadcast %x : f32 to vector<[4]xf32>
  %sum = vector.reduction <add>, %v : vector<[4]xf32> into f32
  return %sum : f32
}

// -----

func.func @thread() -> i32 {
  // expected-error @+1 {{cannot compile 'nvvm.read.ptx.sreg.tid.x' for this target}}
  %id = nvvm.read.ptx.sreg.tid.x : i32
  return %id : i32
}

// -----

func.func @filter(%f: tensor<2x3x3x5xi32>, %out: tensor<6x6x5x2xi32>) -> tensor<6x6x5x2xi32> {
  // expected-error @+1 {{a Winograd transform needs floats}}
  %r = linalg.winograd_filter_transform fmr(F_4_3) ins(%f : tensor<2x3x3x5xi32>)
      outs(%out : tensor<6x6x5x2xi32>) -> tensor<6x6x5x2xi32>
  return %r : tensor<6x6x5x2xi32>
}

// -----

memref.global "private" constant @weights : memref<4xf32> = dense<1.0>
func.func @overwrite(%x: f32) {
  %weights = memref.get_global @weights : memref<4xf32>
  // expected-error @+1 {{this writes to @weights, which is constant}}
  linalg.fill ins(%x : f32) outs(%weights : memref<4xf32>)
  return
}

// -----

func.func @bits(%mask: memref<8xi1>, %i: index) -> i1 {
  // expected-error @+1 {{is packed, but each element in memory has a byte}}
  %v = vector.load %mask[%i] : memref<8xi1>, vector<8xi1>
  %all = vector.reduction <and>, %v : vector<8xi1> into i1
  return %all : i1
}
