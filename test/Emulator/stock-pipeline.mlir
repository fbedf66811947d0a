// RUN: mlir-opt %s --gpu-lower-to-nvvm-pipeline="cubin-format=isa cubin-chip=sm_90a cubin-features=+ptx80" -o %t
// DEFINE: %{run} = mlir-runner %t --entry-point-result=void \
// DEFINE:   --shared-libs=%braid_build/test/Emulator/libmlir_cuda_runtime.so,%llvm_libs/libmlir_runner_utils.so
// RUN: %emulated %{run} -e main | FileCheck %s
// RUN: %emulated not %{run} -e breaks_assertion 2>&1 | FileCheck %s --check-prefix=ASSERT
// RUN: %emulated not %{run} -e splits_cluster 2>&1 | FileCheck %s --check-prefix=CLUSTER

// What stock MLIR makes of `gpu.launch_func` runs on the emulator.

!map = !nvgpu.tensormap.descriptor<tensor = memref<1x4xf32, 3>, swizzle = none, l2promo = none, oob = zero, interleave = none>

module attributes {gpu.container_module} {
  gpu.module @kernels {
    // Reverses each block's row through the end of 64 KiB, and adds the block's rank.
    gpu.func @reverse(%rows: memref<2x4xf32>) kernel {
      %c3 = arith.constant 3 : index
      %c4 = arith.constant 4 : index
      %end = arith.constant 65520 : index
      %i = gpu.thread_id x
      %row = gpu.block_id x
      %inside = arith.cmpi ult, %i, %c4 : index
      cf.assert %inside, "a thread has no column"
      %shared = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
      %line = memref.view %shared[%end][] : memref<?xi8, #gpu.address_space<workgroup>>
                                         to memref<4xf32, #gpu.address_space<workgroup>>
      %x = memref.load %rows[%row, %i] : memref<2x4xf32>
      memref.store %x, %line[%i] : memref<4xf32, #gpu.address_space<workgroup>>
      gpu.barrier
      %j = arith.subi %c3, %i : index
      %y = memref.load %line[%j] : memref<4xf32, #gpu.address_space<workgroup>>
      %rank = nvvm.read.ptx.sreg.cluster.ctarank : i32
      %added = arith.sitofp %rank : i32 to f32
      %sum = arith.addf %y, %added : f32
      memref.store %sum, %rows[%row, %i] : memref<2x4xf32>
      gpu.return
    }

    // Stores the second row of the map's matrix in the first row of `rows`.
    llvm.mlir.global internal @tile() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<3 x i64>
    gpu.func @fetch(%map: !llvm.ptr, %rows: memref<2x4xf32>) kernel {
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %bytes = arith.constant 16 : i32
      %tile = llvm.mlir.addressof @tile : !llvm.ptr<3>
      %wide = llvm.addrspacecast %tile : !llvm.ptr<3> to !llvm.ptr<7>
      %full = llvm.getelementptr %tile[2] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i64
      nvvm.mbarrier.init %full, %one : !llvm.ptr<3>, i32
      nvvm.mbarrier.arrive.expect_tx %full, %bytes : !llvm.ptr<3>, i32
      nvvm.cp.async.bulk.tensor.shared.cluster.global %wide, %map, %full, box[%zero, %one] : !llvm.ptr<7>, !llvm.ptr
      nvvm.mbarrier.try_wait.parity %full, %zero, %bytes : !llvm.ptr<3>, i32, i32
      %row = llvm.load %tile : !llvm.ptr<3> -> vector<4xf32>
      vector.store %row, %rows[%c0, %c0] : memref<2x4xf32>, vector<4xf32>
      gpu.return
    }
  }

  memref.global constant @start : memref<2x4xf32> = dense<[[1., 2., 3., 4.], [10., 20., 30., 40.]]>
  func.func private @printMemrefF32(memref<*xf32>)

  func.func @print(%rows: memref<2x4xf32>) {
    %host = memref.alloca() : memref<2x4xf32>
    %0 = gpu.wait async
    %1 = gpu.memcpy async [%0] %host, %rows : memref<2x4xf32>, memref<2x4xf32>
    gpu.wait [%1]
    %unranked = memref.cast %host : memref<2x4xf32> to memref<*xf32>
    call @printMemrefF32(%unranked) : (memref<*xf32>) -> ()
    return
  }

  func.func @run(%blocks: index, %threads: index) {
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c4 = arith.constant 4 : index
    %bytes = arith.constant 65536 : i32
    %seven = arith.constant 7.0 : f32
    %start = memref.get_global @start : memref<2x4xf32>
    %0 = gpu.wait async
    %rows, %1 = gpu.alloc async [%0] () : memref<2x4xf32>
    %other, %2 = gpu.alloc async [%1] () : memref<2x4xf32>
    %3 = gpu.memcpy async [%2] %rows, %start : memref<2x4xf32>, memref<2x4xf32>
    %4 = gpu.memset async [%3] %other, %seven : memref<2x4xf32>, f32
    // A second stream follows the first through an event.
    %5 = gpu.wait async [%4]
    %6 = gpu.launch_func async [%5] @kernels::@reverse blocks in (%c2, %c1, %c1)
        threads in (%threads, %c1, %c1) dynamic_shared_memory_size %bytes args(%rows : memref<2x4xf32>)
    gpu.wait [%6]
    // CHECK: [4, 3, 2, 1]
    // CHECK-NEXT: [40, 30, 20, 10]
    call @print(%rows) : (memref<2x4xf32>) -> ()

    gpu.launch_func @kernels::@reverse clusters in (%c2, %c1, %c1) blocks in (%blocks, %c1, %c1)
        threads in (%c4, %c1, %c1) dynamic_shared_memory_size %bytes args(%rows : memref<2x4xf32>)
    // CHECK: [1, 2, 3, 4]
    // CHECK-NEXT: [11, 21, 31, 41]
    call @print(%rows) : (memref<2x4xf32>) -> ()

    %unranked = memref.cast %rows : memref<2x4xf32> to memref<*xf32>
    %map = nvgpu.tma.create.descriptor %unranked box[%c1, %c4] : memref<*xf32> -> !map
    %address = builtin.unrealized_conversion_cast %map : !map to !llvm.ptr
    gpu.launch_func @kernels::@fetch blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
        args(%address : !llvm.ptr, %other : memref<2x4xf32>)
    // CHECK: [11, 21, 31, 41]
    // CHECK-NEXT: [7, 7, 7, 7]
    call @print(%other) : (memref<2x4xf32>) -> ()

    %7 = gpu.wait async
    %8 = gpu.dealloc async [%7] %rows : memref<2x4xf32>
    %9 = gpu.dealloc async [%8] %other : memref<2x4xf32>
    gpu.wait [%9]
    return
  }

  func.func @main() {
    %c2 = arith.constant 2 : index
    %c4 = arith.constant 4 : index
    call @run(%c2, %c4) : (index, index) -> ()
    return
  }

  // ASSERT: kernel reverse, block 0, {{.*}} assertion failed in lane 4 at {{.*}}stock-pipeline.mlir:{{[0-9]+}}: a thread has no column
  // ASSERT: mlir_cuda_runtime: cuStreamSynchronize: CUDA_ERROR_ASSERT
  func.func @breaks_assertion() {
    %c2 = arith.constant 2 : index
    %c5 = arith.constant 5 : index
    call @run(%c2, %c5) : (index, index) -> ()
    return
  }

  // CLUSTER: mlir_cuda_runtime: cuLaunchKernelEx: CUDA_ERROR_INVALID_CLUSTER_SIZE
  func.func @splits_cluster() {
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    call @run(%c1, %c4) : (index, index) -> ()
    return
  }
}
