//===- GpuCopy.cpp - Copies strided arrays on a GPU -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Cpu/Layout.h"
#include "GpuSession.h"

#include <algorithm>

namespace braid::runtime {
namespace {
/// The parameter of the kernel. A unit is what a thread moves at a time.
struct Copy {
  /// No array that can be addressed has more sizes above one.
  static constexpr int kMaxRank = 64;

  void *strided, *dense;
  const void *unless;
  int64_t units;
  int32_t unitBytes, rank, toDense, padding;
  /// From the innermost; strides are in bytes.
  struct {
    int64_t size, stride;
  } dimensions[kMaxRank];
};
static_assert(sizeof(Copy) == 1072, "the kernel says so");
} // namespace

// The runtime is built without a compiler for GPUs, so this is PTX.
static const char kCopyPtx[] = R"(
.version 7.0
.target sm_80
.address_size 64

.visible .entry braid_copy(.param .align 8 .b8 copy[1072]) {
  .reg .pred %done, %toDense, %is;
  .reg .b32 %unitBytes, %rank, %left, %block, %threads, %word;
  .reg .b64 %strided, %dense, %units, %unit, %step, %rest, %entry, %size, %stride;
  .reg .b64 %outer, %at, %packed, %from, %to, %low, %high;

  ld.param.u64 %at, [copy+16];
  setp.eq.u64 %is, %at, 0;
  @%is bra start;
  ld.global.u64 %low, [%at];
  setp.ne.u64 %done, %low, 0;
  @%done ret;
start:
  ld.param.u64 %strided, [copy];
  ld.param.u64 %dense, [copy+8];
  ld.param.u64 %units, [copy+24];
  ld.param.u32 %unitBytes, [copy+32];
  ld.param.u32 %rank, [copy+36];
  ld.param.u32 %word, [copy+40];
  setp.ne.u32 %toDense, %word, 0;
  mov.u32 %threads, %ntid.x;
  mov.u32 %block, %ctaid.x;
  mov.u32 %word, %tid.x;
  mad.lo.u32 %word, %block, %threads, %word;
  cvt.u64.u32 %unit, %word;
  mov.u32 %word, %nctaid.x;
  mul.wide.u32 %step, %word, %threads;
nextUnit:
  setp.ge.u64 %done, %unit, %units;
  @%done ret;
  mov.u64 %at, %strided;
  mov.u64 %rest, %unit;
  mov.u32 %left, %rank;
  mov.u64 %entry, copy;
nextDimension:
  ld.param.u64 %size, [%entry+48];
  ld.param.u64 %stride, [%entry+56];
  div.u64 %outer, %rest, %size;
  mul.lo.u64 %size, %outer, %size;
  sub.u64 %rest, %rest, %size;
  mad.lo.u64 %at, %rest, %stride, %at;
  mov.u64 %rest, %outer;
  add.u64 %entry, %entry, 16;
  sub.u32 %left, %left, 1;
  setp.eq.u32 %done, %left, 0;
  @!%done bra nextDimension;

  cvt.u64.u32 %packed, %unitBytes;
  mad.lo.u64 %packed, %unit, %packed, %dense;
  selp.b64 %from, %at, %packed, %toDense;
  selp.b64 %to, %packed, %at, %toDense;
  setp.eq.u32 %is, %unitBytes, 1;
  @%is ld.global.u8 %word, [%from];
  @%is st.global.u8 [%to], %word;
  setp.eq.u32 %is, %unitBytes, 2;
  @%is ld.global.u16 %word, [%from];
  @%is st.global.u16 [%to], %word;
  setp.eq.u32 %is, %unitBytes, 4;
  @%is ld.global.u32 %word, [%from];
  @%is st.global.u32 [%to], %word;
  setp.eq.u32 %is, %unitBytes, 8;
  @%is ld.global.u64 %low, [%from];
  @%is st.global.u64 [%to], %low;
  setp.eq.u32 %is, %unitBytes, 16;
  @%is ld.global.v2.u64 {%low, %high}, [%from];
  @%is st.global.v2.u64 [%to], {%low, %high};
  add.u64 %unit, %unit, %step;
  bra nextUnit;
}
)";

static const char *const kCopyKernels[] = {"braid_copy"};
static GpuProgram copyProgram{kCopyPtx, 80,      0, kCopyKernels,
                              1,        nullptr, 0, nullptr};

bool GpuSession::copyStrided(const BraidTensor &strided, void *dense,
                             bool toDense, const void *unless) {
  Copy copy{strided.data, dense, unless, 0, 0, 1, toDense, 0, {}};

  // The innermost dimension counts bytes, and takes in all that is dense.
  int64_t element = getElementBytes(strided.type), denseStride = 1;
  copy.dimensions[0] = {element, 1};
  for (int d = strided.rank - 1; d >= 0; denseStride *= strided.sizes[d--]) {
    int64_t stride =
        (strided.strides ? strided.strides[d] : denseStride) * element;
    auto &last = copy.dimensions[copy.rank - 1];
    if (stride == last.size * last.stride)
      last.size *= strided.sizes[d];
    else if (strided.sizes[d] != 1)
      copy.dimensions[copy.rank++] = {strided.sizes[d], stride};
  }

  int64_t bits = reinterpret_cast<intptr_t>(strided.data) |
                 copy.dimensions[0].size | kGpuAlignment;
  for (int d = 1; d < copy.rank; ++d)
    bits |= copy.dimensions[d].stride;
  copy.unitBytes = static_cast<int32_t>(bits & -bits);
  copy.dimensions[0] = {copy.dimensions[0].size / copy.unitBytes,
                        copy.unitBytes};
  copy.units = getDenseBytes(strided) / copy.unitBytes;

  constexpr int64_t kThreads = 256, kBlocksPerProcessor = 32;
  int64_t blocks = std::min((copy.units + kThreads - 1) / kThreads,
                            getProcessors() * kBlocksPerProcessor);
  void *parameters[] = {&copy};
  GpuModule *module = load(copyProgram);
  return module && launch(*module, 0, blocks, kThreads, 0, parameters);
}

} // namespace braid::runtime
