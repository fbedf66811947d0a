// Each block of a cluster multicasts half of a 64 x 16 matrix X, whose rows have a swizzle of 32
// bytes. Block r then stores X * transpose(X[8r : 8r + 8]) as rows 64r onwards of the result.

!sums = !llvm.struct<(f32, f32, f32, f32)>

llvm.mlir.global external @memory() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>

llvm.func @product(
    %in: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant},
    %out: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant})
    attributes {nvvm.kernel, nvvm.cluster_dim = array<i32: 2, 1, 1>, nvvm.maxntid = array<i32: 128, 1, 1>} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %c15 = arith.constant 15 : i32
  %c16 = arith.constant 16 : i32
  %c32 = arith.constant 32 : i32
  %c64 = arith.constant 64 : i32
  %c2048 = arith.constant 2048 : i32
  %all = arith.constant -1 : i32
  %both = arith.constant 3 : i16
  %thread = nvvm.read.ptx.sreg.tid.x : i32
  %rank = nvvm.read.ptx.sreg.cluster.ctarank : i32
  %first = arith.cmpi eq, %thread, %c0 : i32
  %tile = llvm.mlir.addressof @memory : !llvm.ptr<3>
  %result = llvm.getelementptr %tile[2048] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
  %full = llvm.getelementptr %tile[3072] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
  %done = llvm.getelementptr %tile[3080] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8

  %threads = arith.constant 256 : i32
  nvvm.prefetch tensormap, %in : !llvm.ptr
  nvvm.prefetch tensormap, %out, predicate = %first : !llvm.ptr, i1
  nvvm.mbarrier.init %full, %c1, predicate = %first : !llvm.ptr<3>, i32, i1
  nvvm.mbarrier.init %done, %threads, predicate = %first : !llvm.ptr<3>, i32, i1
  nvvm.fence.mbarrier.init
  nvvm.cluster.arrive.relaxed {aligned}
  nvvm.cluster.wait {aligned}
  cf.cond_br %first, ^load, ^multiply

^load:
  %row = arith.muli %rank, %c32 : i32
  %half = llvm.getelementptr %tile[%row] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, !llvm.array<32 x i8>
  %target = llvm.addrspacecast %half : !llvm.ptr<3> to !llvm.ptr<7>
  nvvm.mbarrier.arrive.expect_tx %full, %c2048 : !llvm.ptr<3>, i32
  nvvm.cp.async.bulk.tensor.shared.cluster.global %target, %in, %full, box[%c0, %row]
      multicast_mask = %both : !llvm.ptr<7>, !llvm.ptr
  cf.br ^multiply

^multiply:
  nvvm.mbarrier.try_wait.parity %full, %c0, %c2048 : !llvm.ptr<3>, i32, i32
  // A descriptor takes 18 bits of the address. Groups of eight rows are 256 bytes apart.
  %bits = arith.constant 0x3ffff : i32
  %layout = arith.constant 0xc000001000000000 : i64
  %address = llvm.ptrtoint %tile : !llvm.ptr<3> to i32
  %offset = arith.andi %address, %bits : i32
  %startA = arith.shrui %offset, %c4 : i32
  %skipped = arith.muli %rank, %c16 : i32
  %startB = arith.addi %startA, %skipped : i32
  %wideA = arith.extui %startA : i32 to i64
  %wideB = arith.extui %startB : i32 to i64
  %a = arith.ori %wideA, %layout : i64
  %b = arith.ori %wideB, %layout : i64
  %zero = llvm.mlir.zero : !sums
  nvvm.wgmma.fence.aligned
  %sums = nvvm.wgmma.mma_async %a, %b, %zero, #nvvm.shape<m = 64, n = 8, k = 16>,
      D [<f32>, #nvvm.wgmma_scale_out<one>], A [<f16>, #nvvm.wgmma_scale_in<one>, <row>],
      B [<f16>, #nvvm.wgmma_scale_in<one>, <col>] : !sums -> !sums
  nvvm.wgmma.commit.group.sync.aligned
  nvvm.wgmma.wait.group.sync.aligned 0

  %s0 = llvm.extractvalue %sums[0] : !sums
  %s1 = llvm.extractvalue %sums[1] : !sums
  %s2 = llvm.extractvalue %sums[2] : !sums
  %s3 = llvm.extractvalue %sums[3] : !sums
  %upper = nvvm.convert.f32x2.to.f16x2 %s1, %s0 {rnd = #nvvm.fp_rnd_mode<rn>} : vector<2xf16>
  %lower = nvvm.convert.f32x2.to.f16x2 %s3, %s2 {rnd = #nvvm.fp_rnd_mode<rn>} : vector<2xf16>
  %w0 = llvm.bitcast %upper : vector<2xf16> to i32
  %w1 = llvm.bitcast %lower : vector<2xf16> to i32
  %warp = arith.divui %thread, %c32 : i32
  %top = arith.muli %warp, %c16 : i32
  %within = arith.andi %thread, %c15 : i32
  %index = arith.addi %top, %within : i32
  %line = llvm.getelementptr %result[%index] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, !llvm.array<16 x i8>
  nvvm.stmatrix %line, %w0, %w1 {layout = #nvvm.mma_layout<row>, shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>,
                                 eltType = #nvvm.ld_st_matrix_elt_type<b16>} : !llvm.ptr<3>, i32, i32
  nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
  nvvm.bar.warp.sync %all : i32

  // Every thread arrives in both blocks, by a shared address and by a generic one.
  %other = arith.xori %rank, %c1 : i32
  %remote = nvvm.mapa %done, %other : !llvm.ptr<3> -> !llvm.ptr<7>
  nvvm.mbarrier.arrive %remote {scope = #nvvm.mem_scope<cluster>} : !llvm.ptr<7>
  %generic = llvm.addrspacecast %done : !llvm.ptr<3> to !llvm.ptr
  %mapped = nvvm.mapa %generic, %rank : !llvm.ptr -> !llvm.ptr
  %own = llvm.addrspacecast %mapped : !llvm.ptr to !llvm.ptr<7>
  nvvm.mbarrier.arrive %own : !llvm.ptr<7>
  nvvm.mbarrier.try_wait.parity %done, %c0, %c2048 : !llvm.ptr<3>, i32, i32

  %place = arith.muli %rank, %c64 : i32
  nvvm.cp.async.bulk.tensor.global.shared.cta %out, %result, box[%c0, %place], predicate = %first : !llvm.ptr, !llvm.ptr<3>
  nvvm.cp.async.bulk.commit.group
  nvvm.cp.async.bulk.wait_group 0 {read}
  llvm.return
}
