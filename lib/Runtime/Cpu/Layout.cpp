//===- Layout.cpp - Strided arrays and their dense copies -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layout.h"

#include "braid/Runtime/Runtime.h"

#include <algorithm>
#include <cstring>

namespace braid::runtime {

const char *getTypeName(int32_t type) {
  static const char *const names[] = {"f32", "f64", "f16", "bf16", "i1",
                                      "i8",  "i16", "i32", "i64"};
  return type >= BRAID_F32 && type <= BRAID_I64 ? names[type - BRAID_F32]
                                                : "unknown";
}

int64_t getDenseBytes(const BraidTensor &tensor) {
  if (std::count(tensor.sizes, tensor.sizes + tensor.rank, 0))
    return 0;
  int64_t bytes = getElementBytes(tensor.type);
  for (int d = 0; d < tensor.rank; ++d)
    if (__builtin_mul_overflow(bytes, tensor.sizes[d], &bytes))
      return -1;
  return bytes;
}

/// The first of the trailing dimensions that together are one dense run.
static int getFirstDenseDimension(const BraidTensor &tensor) {
  int64_t stride = 1;
  for (int d = tensor.rank - 1; tensor.strides && d >= 0; --d) {
    if (tensor.sizes[d] != 1 && tensor.strides[d] != stride)
      return d + 1;
    stride *= tensor.sizes[d];
  }
  return 0;
}

bool isDense(const BraidTensor &tensor) {
  auto address = reinterpret_cast<uintptr_t>(tensor.data);
  return getDenseBytes(tensor) == 0 ||
         (address % getElementBytes(tensor.type) == 0 &&
          getFirstDenseDimension(tensor) == 0);
}

int64_t getPitch(const BraidTensor &tensor, int64_t cutDims,
                 int64_t dimension) {
  int64_t pitch = tensor.rank ? tensor.sizes[dimension] : 1;
  if (isDense(tensor))
    return pitch;
  if (!cutDims ||
      reinterpret_cast<uintptr_t>(tensor.data) % getElementBytes(tensor.type))
    return kNone;
  // `open` is the dimension that can take up a gap before the next long one.
  int64_t stride = 1, open = kNone, inner = 1;
  for (int d = tensor.rank - 1; d >= 0; --d) {
    if (tensor.sizes[d] != 1) {
      int64_t own = tensor.strides[d];
      if (own != stride && (open == kNone || own < stride || own % inner))
        return kNone;
      if (open == dimension)
        pitch = own / inner;
      stride = own;
      open = kNone;
    }
    if (cutDims >> std::min(d, 63) & 1) {
      open = d;
      inner = stride;
    }
    if (__builtin_mul_overflow(stride, tensor.sizes[d], &stride))
      return kNone;
  }
  return pitch;
}

namespace {
struct AddressRange {
  intptr_t begin, end;

  explicit AddressRange(const BraidTensor &tensor)
      : begin(reinterpret_cast<intptr_t>(tensor.data)),
        end(begin + getDenseBytes(tensor)) {
    if (!tensor.strides || begin == end)
      return;
    int64_t element = getElementBytes(tensor.type);
    end = begin + element;
    for (int d = 0; d < tensor.rank; ++d) {
      int64_t reach = (tensor.sizes[d] - 1) * tensor.strides[d] * element;
      (reach < 0 ? begin : end) += reach;
    }
  }
};

/// Copies between a strided array and a dense one, a dense run at a time.
template <bool ToDense>
class Copier {
public:
  Copier(const BraidTensor &tensor, void *dense)
      : tensor(tensor), dense(static_cast<char *>(dense)),
        runDimension(getFirstDenseDimension(tensor)),
        runBytes(getElementBytes(tensor.type)) {
    for (int d = runDimension; d < tensor.rank; ++d)
      runBytes *= tensor.sizes[d];
  }

  void copy() {
    if (getDenseBytes(tensor) == 0)
      return;
    char *data = static_cast<char *>(tensor.data);
    // A constant size turns the copy of one element into a move.
    if (runBytes == 2)
      walk<2>(data, 0);
    else if (runBytes == 4)
      walk<4>(data, 0);
    else
      walk<0>(data, 0);
  }

private:
  template <int FixedBytes>
  void move(char *strided) {
    int64_t bytes = FixedBytes ? FixedBytes : runBytes;
    memcpy(ToDense ? dense : strided, ToDense ? strided : dense, bytes);
    dense += bytes;
  }

  template <int FixedBytes>
  void walk(char *strided, int d) {
    if (d == runDimension)
      return move<FixedBytes>(strided);
    int64_t step = tensor.strides[d] * getElementBytes(tensor.type);
    for (int64_t i = 0, size = tensor.sizes[d]; i < size; ++i) {
      if (d + 1 == runDimension)
        move<FixedBytes>(strided + i * step);
      else
        walk<FixedBytes>(strided + i * step, d + 1);
    }
  }

  const BraidTensor &tensor;
  char *dense;
  int runDimension;
  int64_t runBytes;
};
} // namespace

bool overlap(const BraidTensor &lhs, const BraidTensor &rhs) {
  AddressRange a(lhs), b(rhs);
  return std::max(a.begin, b.begin) < std::min(a.end, b.end);
}

void copyToDense(const BraidTensor &source, void *dense) {
  Copier<true>(source, dense).copy();
}

void copyFromDense(void *dense, const BraidTensor &target) {
  Copier<false>(target, dense).copy();
}

} // namespace braid::runtime
