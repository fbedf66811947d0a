//===- Array.cpp - Arrays in host memory ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/Array.h"

#include "braid/Runtime/Runtime.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/Support/MathExtras.h"

#include <atomic>
#include <cstring>
#include <unistd.h>
#include <vector>

using namespace llvm;

namespace braid {

constexpr unsigned kNumHalves = 1U << 16;

uint64_t Random::next() {
  uint64_t z = state += 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

/// The bytes of all arrays. Linux grants more than it has, and would kill the
/// process once those were written.
static std::atomic<int64_t> bytesInUse{0};

void Array::Release::operator()(void *memory) const {
  bytesInUse -= bytes;
  std::free(memory);
}

Expected<Array> Array::allocate(const Parameter &parameter) {
  Array array;
  array.parameter = parameter;
  int64_t element = runtime::getElementBytes(parameter.type);
  int64_t bytes = is_contained(parameter.shape, 0) ? 0 : element;
  bool overflows = false;
  for (int64_t size : parameter.shape)
    overflows |= size < 0 || MulOverflow(bytes, size, bytes);
  static const int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (!overflows && bytes <= memory - bytesInUse)
    array.data = {runtime::allocateAligned(bytes), Release{bytes}};
  if (!array.data)
    return createStringError("not enough memory for an array of " +
                             parameter.str());
  bytesInUse += bytes;
  array.count = bytes / element;
  return array;
}

Expected<Array> Array::clone() const {
  Expected<Array> other = allocate(parameter);
  if (other)
    copy(getBytes(), other->getBytes().begin());
  return other;
}

bool Array::isFloat() const {
  return is_contained({BRAID_F32, BRAID_F64, BRAID_F16, BRAID_BF16}, getType());
}

MutableArrayRef<char> Array::getBytes() const {
  return {static_cast<char *>(data.get()),
          static_cast<size_t>(count * runtime::getElementBytes(getType()))};
}

BraidTensor Array::getDescriptor() const {
  return {data.get(), getType(), static_cast<int32_t>(parameter.shape.size()),
          const_cast<int64_t *>(parameter.shape.data()), nullptr};
}

static float widenHalf(uint16_t bits) {
  static const std::vector<float> table = [] {
    std::vector<float> values(kNumHalves);
    for (unsigned i = 0; i < kNumHalves; ++i)
      values[i] = APFloat(APFloat::IEEEhalf(), APInt(16, i)).convertToFloat();
    return values;
  }();
  return table[bits];
}

static uint16_t narrow(double value, BraidType type) {
  if (type == BRAID_BF16)
    return bit_cast<uint32_t>(runtime::__truncdfbf2(value));
  APFloat half(value);
  bool inexact = false;
  half.convert(APFloat::IEEEhalf(), APFloat::rmNearestTiesToEven, &inexact);
  return half.bitcastToAPInt().getZExtValue();
}

int64_t Array::getInteger(int64_t index) const {
  int64_t bytes = runtime::getElementBytes(getType());
  uint64_t bits = 0;
  std::memcpy(&bits, &at<char>(index * bytes), bytes);
  return parameter.isUnsigned ? static_cast<int64_t>(bits)
                              : SignExtend64(bits, 8 * bytes);
}

void Array::setInteger(int64_t index, int64_t value) {
  int64_t bytes = runtime::getElementBytes(getType());
  std::memcpy(&at<char>(index * bytes), &value, bytes);
}

double Array::get(int64_t index) const {
  switch (getType()) {
  case BRAID_F32:
    return at<float>(index);
  case BRAID_F64:
    return at<double>(index);
  case BRAID_F16:
    return widenHalf(at<uint16_t>(index));
  case BRAID_BF16:
    return bit_cast<float>(uint32_t{at<uint16_t>(index)} << 16);
  default:
    return static_cast<double>(getInteger(index));
  }
}

void Array::set(int64_t index, double value) {
  if (getType() == BRAID_F32)
    at<float>(index) = static_cast<float>(value);
  else if (getType() == BRAID_F64)
    at<double>(index) = value;
  else if (isFloat())
    at<uint16_t>(index) = narrow(value, getType());
  else
    setInteger(index, static_cast<int64_t>(value));
}

void Array::randomize(uint64_t seed, double low, double high) {
  Random random(seed);
  auto draw = [&] {
    return low +
           (high - low) * 0x1p-53 * static_cast<double>(random.next() >> 11);
  };
  if (!isFloat()) {
    bool isByte = getType() == BRAID_I8;
    for (int64_t i = 0; i < count; ++i) {
      auto bits = static_cast<int64_t>(random.next() % 16);
      setInteger(i, isByte ? bits - 8 : bits % 2);
    }
    return;
  }
  // Rounding to 16 bits is slow, and there are few values to round to.
  bool isHalf = runtime::getElementBytes(getType()) == 2;
  for (int64_t i = 0; i < count; ++i) {
    if (isHalf && i >= kNumHalves)
      at<uint16_t>(i) =
          at<uint16_t>(static_cast<int64_t>(random.next() % kNumHalves));
    else
      set(i, draw());
  }
}

} // namespace braid
