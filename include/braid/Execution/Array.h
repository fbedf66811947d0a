//===- Array.h - Arrays in host memory --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_EXECUTION_ARRAY_H
#define BRAID_EXECUTION_ARRAY_H

#include "braid/Conversion/Signature.h"
#include "llvm/Support/Error.h"

#include <cstdlib>
#include <memory>

namespace braid {

/// A dense, row-major array that owns its elements.
class Array {
public:
  /// `parameter` must have no dynamic size. The elements start undefined.
  static llvm::Expected<Array> allocate(const Parameter &parameter);
  llvm::Expected<Array> clone() const;

  const Parameter &getParameter() const { return parameter; }
  BraidType getType() const { return parameter.type; }
  llvm::ArrayRef<int64_t> getShape() const { return parameter.shape; }
  bool isFloat() const;
  int64_t size() const { return count; }
  llvm::MutableArrayRef<char> getBytes() const;

  /// Element `index` in row-major order.
  double get(int64_t index) const;
  /// The same for an array of integers, exactly.
  int64_t getInteger(int64_t index) const;
  /// Rounds `value` to the element type.
  void set(int64_t index, double value);
  void setInteger(int64_t index, int64_t value);

  /// Floats become uniform in [low, high), i8 in [-8, 8), and other integers,
  /// which tend to be masks and indices, 0 or 1.
  void randomize(uint64_t seed, double low, double high);

  /// Valid until the array moves.
  BraidTensor getDescriptor() const;

private:
  struct Release {
    int64_t bytes;
    void operator()(void *memory) const;
  };

  template <typename T>
  T &at(int64_t index) const {
    return static_cast<T *>(data.get())[index];
  }

  Parameter parameter;
  int64_t count = 0;
  std::unique_ptr<void, Release> data{nullptr, Release{0}};
};

/// A small generator whose sequence is the same on every platform (SplitMix64).
class Random {
public:
  explicit Random(uint64_t seed) : state(seed) { state = next(); }
  uint64_t next();

private:
  uint64_t state;
};

} // namespace braid

#endif // BRAID_EXECUTION_ARRAY_H
