//===- Chain.h - A chain of stages that share loops -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_CHAIN_H
#define BRAID_MODEL_CHAIN_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallBitVector.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace braid::model {

using LoopId = unsigned;
using StageId = unsigned;
using TensorId = unsigned;

/// A size that is known only at run time. It equals MLIR's marker.
constexpr int64_t kDynamic = std::numeric_limits<int64_t>::min();

/// A subscript: `offset` plus a sum of loops, each times a positive step.
struct Index {
  struct Term {
    LoopId loop;
    int64_t step;
    bool operator==(const Term &other) const {
      return loop == other.loop && step == other.step;
    }
  };
  llvm::SmallVector<Term, 2> terms;
  int64_t offset = 0;

  static Index of(LoopId loop) { return {{{loop, 1}}, 0}; }
  /// The loop, if the subscript is nothing else.
  std::optional<LoopId> asLoop() const;
  /// How far one iteration of `loop` moves the subscript; 0 if it does not.
  int64_t stepOf(LoopId loop) const;
  bool operator==(const Index &other) const {
    return terms == other.terms && offset == other.offset;
  }
};

struct Loop {
  std::string name;
  int64_t extent = kDynamic;
  /// Set on a producer's loop that its consumer reads through a window, such
  /// as `oh * 2 + r - 1`. The loop then covers the image of the consumer's
  /// block, clipped to its extent.
  std::optional<Index> window = std::nullopt;
  /// What a dynamic extent usually comes to, or 0 if nothing is known.
  int64_t typical = 0;
};

/// A row-major tensor: an operand, or the result of a stage.
struct Tensor {
  llvm::SmallVector<int64_t, 4> shape;
  int64_t elementBytes = 4;
  /// Whether the elements have the type that the chain computes in.
  bool native = true;
  bool isFloat = true;
  bool constant = false;
  std::optional<StageId> producer = std::nullopt;
  bool isBf16 = false;
  /// Whether the function's caller gives it, so that it was last read a whole
  /// call ago.
  bool isArgument = false;
};

struct Access {
  TensorId tensor = 0;
  llvm::SmallVector<Index, 4> indices;
  /// Whether subscripts may leave the tensor, which then reads as zero.
  bool padded = false;
  /// The dimensions in which they may, each with how far past the end.
  llvm::SmallVector<std::pair<unsigned, int64_t>, 2> padding = {};
};

struct Stage {
  enum class Kind { Product, Pointwise, Softmax };
  Kind kind = Kind::Pointwise;
  llvm::SmallVector<Access, 2> inputs;
  TensorId result = 0;
  /// The loop of each dimension of the result.
  llvm::SmallVector<LoopId, 4> loops;
  /// What a product sums over, or the one of `loops` that a softmax spans.
  llvm::SmallVector<LoopId, 3> reductions;
  /// Vector instructions for each vector of a pointwise or softmax result.
  int64_t instructions = 0;
  /// Set on a softmax whose mask is a function of the indices, so that whole
  /// blocks may turn out empty.
  bool masked = false;
};

struct Chain {
  std::vector<Loop> loops;
  std::vector<Tensor> tensors;
  /// Producers come first. The last stage is the root.
  std::vector<Stage> stages;
  /// The root's tensor, then the intermediates that have users outside.
  llvm::SmallVector<TensorId, 1> results;
  /// The size of the type that products accumulate in and tiles hold.
  int64_t elementBytes = 4;
  /// Whether it runs for all segments of a batch at once, so that a whole copy
  /// of an operand would exist once for each.
  bool perSegment = false;
  /// Roughly the bytes of the function's arguments that the chain does not
  /// read. In a network, these are the parameters of the other layers.
  int64_t otherBytes = 0;

  StageId root() const { return stages.size() - 1; }
  /// The product stages, in order. A schedule has one entry for each.
  llvm::SmallVector<StageId> products() const;
  /// The accesses to `tensor`, plus one if it is a result.
  unsigned countUses(TensorId tensor) const;
  /// The loops that move `indices`, directly or through windows.
  llvm::SmallBitVector loopsOf(llvm::ArrayRef<Index> indices) const;
};

} // namespace braid::model

#endif // BRAID_MODEL_CHAIN_H
