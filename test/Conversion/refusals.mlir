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
