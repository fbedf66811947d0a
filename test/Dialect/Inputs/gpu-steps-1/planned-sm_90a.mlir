#map = affine_map<(d0, d1, d2) -> (d0, d2)>
#map1 = affine_map<(d0, d1, d2) -> (d2, d1)>
#map2 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map3 = affine_map<(d0, d1) -> (d0, d1)>
module attributes {dlti.target_system_spec = #dlti.target_system_spec<"CPU" = #dlti.target_device_spec<"braid_version" = 1 : i64, "triple" = "x86_64-unknown-linux-gnu", "cpu" = "x86-64", "features" = "", "threads" = 8 : i64, "gigahertz" = 3.000000e+00 : f64, "vector_bytes" = 16 : i64, "vector_registers" = 16 : i64, "fmas_per_cycle" = 2.000000e+00 : f64, "loads_per_cycle" = 3.000000e+00 : f64, "stores_per_cycle" = 2.000000e+00 : f64, "fma_latency" = 5 : i64, "line_bytes" = 64 : i64, "L1_cache_size_in_bytes" = 32768 : i64, "L1_cache_ways" = 8 : i64, "L1_cache_bytes_per_cycle" = 6.400000e+01 : f64, "L1_cache_shared" = false, "L2_cache_size_in_bytes" = 262144 : i64, "L2_cache_ways" = 8 : i64, "L2_cache_bytes_per_cycle" = 2.400000e+01 : f64, "L2_cache_shared" = false, "L3_cache_size_in_bytes" = 8388608 : i64, "L3_cache_ways" = 16 : i64, "L3_cache_bytes_per_cycle" = 1.200000e+01 : f64, "L3_cache_shared" = true, "memory_bytes_per_cycle" = 4.000000e+00 : f64, "load_latency" = 7 : i64, "instructions_per_cycle" = 4.000000e+00 : f64, "bf16_dot_products" = false>, "GPU" = #dlti.target_device_spec<"braid_version" = 1 : i64, "chip" = "sm_90a", "processors" = 132 : i64, "gigahertz" = 1.750000e+00 : f64, "shared_bytes_per_block" = 232448 : i64, "shared_bytes_per_processor" = 233472 : i64, "tensor_fmas_per_cycle" = 2.048000e+03 : f64, "fmas_per_cycle" = 1.280000e+02 : f64, "processor_bytes_per_cycle" = 5.600000e+01 : f64, "L2_cache_size_in_bytes" = 52428800 : i64, "L2_cache_bytes_per_cycle" = 4.800000e+03 : f64, "memory_bytes_per_cycle" = 1.700000e+03 : f64, "memory_latency" = 9.000000e+02 : f64, "launch_cycles" = 2.000000e+03 : f64>>} {
  func.func @mixture_of_experts(%arg0: tensor<?x256xf16>, %arg1: tensor<?xi64>, %arg2: tensor<?x256x512xf16>) -> tensor<?x512xf16> {
    %c0 = arith.constant 0 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x256xf16>
    %dim_0 = tensor.dim %arg2, %c0 : tensor<?x256x512xf16>
    %0 = braid.ragged.from_offsets %arg0, %arg1 : tensor<?x256xf16>, tensor<?xi64> -> !braid.ragged<?x256xf16>
    %1 = braid.ragged.map ins(%0 : !braid.ragged<?x256xf16>) {
    ^bb0(%arg3: index, %arg4: tensor<?x256xf16>):
      %dim_1 = tensor.dim %arg4, %c0 : tensor<?x256xf16>
      %false = arith.constant false
      %3 = scf.if %false -> (i1) {
        %11 = arith.cmpi sge, %arg3, %c0 : index
        %12 = arith.cmpi sle, %arg3, %dim_0 : index
        %13 = arith.andi %11, %12 : i1
        scf.yield %13 : i1
      } else {
        %11 = arith.cmpi sge, %arg3, %c0 : index
        %12 = arith.cmpi slt, %arg3, %dim_0 : index
        %13 = arith.andi %11, %12 : i1
        scf.yield %13 : i1
      }
      cf.assert %3, "sizes disagree in tensor.extract_slice: offset 0 is out-of-bounds"
      %true = arith.constant true
      %4 = scf.if %true -> (i1) {
        %11 = arith.cmpi sge, %arg3, %c0 : index
        %12 = arith.cmpi slt, %arg3, %dim_0 : index
        %13 = arith.andi %11, %12 : i1
        scf.yield %13 : i1
      } else {
        scf.yield %true : i1
      }
      cf.assert %4, "sizes disagree in tensor.extract_slice: extract_slice runs out-of-bounds along dimension 0"
      %5 = scf.if %false -> (i1) {
        scf.yield %true : i1
      } else {
        scf.yield %true : i1
      }
      cf.assert %5, "sizes disagree in tensor.extract_slice: offset 1 is out-of-bounds"
      %6 = scf.if %true -> (i1) {
        scf.yield %true : i1
      } else {
        scf.yield %true : i1
      }
      cf.assert %6, "sizes disagree in tensor.extract_slice: extract_slice runs out-of-bounds along dimension 1"
      cf.assert %5, "sizes disagree in tensor.extract_slice: offset 2 is out-of-bounds"
      cf.assert %6, "sizes disagree in tensor.extract_slice: extract_slice runs out-of-bounds along dimension 2"
      %extracted_slice = tensor.extract_slice %arg2[%arg3, 0, 0] [1, 256, 512] [1, 1, 1] : tensor<?x256x512xf16> to tensor<256x512xf16>
      %cst = arith.constant 0.000000e+00 : f32
      %7 = tensor.empty(%dim_1) : tensor<?x512xf32>
      %8 = linalg.fill ins(%cst : f32) outs(%7 : tensor<?x512xf32>) -> tensor<?x512xf32>
      %9 = tensor.empty(%dim_1) : tensor<?x512xf16>
      %10 = braid.chain loops = [["m", "n", "k"]] schedule = #braid.schedule<parallel = [m = 64, n = 128], products = [<nest = [k = 64], lanes = n, provider = #braid.wgmma<stages = 3>>]> -> tensor<?x512xf16> {
        %11 = linalg.generic {indexing_maps = [#map, #map1, #map2], iterator_types = ["parallel", "parallel", "reduction"]} ins(%arg4, %extracted_slice : tensor<?x256xf16>, tensor<256x512xf16>) outs(%8 : tensor<?x512xf32>) {
        ^bb0(%in: f16, %in_2: f16, %out: f32):
          %13 = arith.extf %in : f16 to f32
          %14 = arith.extf %in_2 : f16 to f32
          %15 = arith.mulf %13, %14 : f32
          %16 = arith.addf %out, %15 : f32
          linalg.yield %16 : f32
        } -> tensor<?x512xf32>
        %12 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%11 : tensor<?x512xf32>) outs(%9 : tensor<?x512xf16>) {
        ^bb0(%in: f32, %out: f16):
          %13 = arith.truncf %in : f32 to f16
          linalg.yield %13 : f16
        } -> tensor<?x512xf16>
        braid.yield %12 : tensor<?x512xf16>
      }
      braid.yield %10 : tensor<?x512xf16>
    } -> !braid.ragged<?x512xf16>
    %2 = braid.ragged.to_offsets %1, %arg1 sizes(%dim) : !braid.ragged<?x512xf16>, tensor<?xi64> -> tensor<?x512xf16>
    return %2 : tensor<?x512xf16>
  }
}

