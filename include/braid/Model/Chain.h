//===- Chain.h - A chain of stages that share loops -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_CHAIN_H
#define BRAID_MODEL_CHAIN_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallBitVector.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace braid::model {

class ProductKernel;

using LoopId = unsigned;
using StageId = unsigned;
using TensorId = unsigned;

/// A size that is known only at run time. It equals MLIR's marker.
constexpr int64_t kDynamic = std::numeric_limits<int64_t>::min();

/// The most numbers that one stored code is taken to hold.
constexpr int64_t kMostCodeParts = 8;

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

/// The type of a tensor's elements.
struct Element {
  enum class Kind { Integer, Float, BFloat };
  Kind kind = Kind::Float;
  int64_t bits = 32;

  /// What one takes in memory.
  int64_t bytes() const { return (bits + 7) / 8; }
  bool isFloat() const { return kind != Kind::Integer; }
  bool operator==(Element other) const {
    return kind == other.kind && bits == other.bits;
  }
  bool operator!=(Element other) const { return !(*this == other); }
};

/// A row-major tensor: an operand, or the result of a stage.
struct Tensor {
  llvm::SmallVector<int64_t, 4> shape;
  Element element;
  bool constant = false;
  std::optional<StageId> producer = std::nullopt;
  /// Whether the function's caller gives it, so that it was last read a whole
  /// call ago.
  bool isArgument = false;
};

struct Access {
  TensorId tensor = 0;
  llvm::SmallVector<Index, 4> indices;
  /// Whether subscripts may leave the tensor, which then reads as a filler.
  bool padded = false;
  /// The dimensions in which they may, each with how far past the end.
  llvm::SmallVector<std::pair<unsigned, int64_t>, 2> padding = {};
  /// Tells the tiler which value that is; 0 stands for zero.
  unsigned filler = 0;
  /// Whether the stage finds each element by itself, as a gather does. The
  /// `indices` then only estimate what it touches, and `tensor` is an operand.
  bool indirect = false;
  /// Whether it gives the values that a reduction starts from.
  bool isStart = false;

  bool moves(LoopId loop) const;
};

/// The scalar code of a stage other than a product.
struct Body {
  /// Its ops, without those that only yield an index or a constant.
  int64_t length = 0;
  bool callsMath = false;
  /// Whether it can run on vectors.
  bool vectorizes = true;
  /// Whether a reduction may combine its elements in any order.
  bool reorderable = false;
  /// Whether it yields its one input unchanged.
  bool isCopy = false;
  /// Whether it holds an assertion, and so must see only true values.
  bool asserts = false;
};

struct Stage {
  /// A reduction folds elements by any rule, or has several results.
  enum class Kind { Product, Pointwise, Softmax, Reduction };
  Kind kind = Kind::Pointwise;
  llvm::SmallVector<Access, 2> inputs;
  TensorId result = 0;
  /// The loop of each dimension of the result.
  llvm::SmallVector<LoopId, 4> loops;
  /// What a product or a reduction folds, or the one of `loops` that a softmax
  /// spans.
  llvm::SmallVector<LoopId, 3> reductions;
  /// Vector instructions for each vector of iterations, unless it is a product.
  int64_t instructions = 0;
  /// Set on a softmax whose mask is a function of the indices, so that whole
  /// blocks may turn out empty.
  bool masked = false;
  Body body = {};
  /// Set on a pointwise stage that makes a product's operand from narrow codes,
  /// or from pages.
  bool decodes = false;
  /// Further results of the same shape, such as where a maximum lies. Only the
  /// root has any.
  llvm::SmallVector<TensorId, 1> siblings = {};
  /// The kernel of a product's provider, if that is not the default one.
  std::shared_ptr<const ProductKernel> kernel = nullptr;

  /// Whether it finds all its elements by itself.
  bool gathers() const {
    return llvm::all_of(inputs,
                        [](const Access &input) { return input.indirect; });
  }
};

struct Chain {
  std::vector<Loop> loops;
  std::vector<Tensor> tensors;
  /// Producers come first. The last stage is the root.
  std::vector<Stage> stages;
  /// The root's tensor, then the intermediates that have users outside.
  llvm::SmallVector<TensorId, 1> results;
  /// The type that products and softmaxes compute in.
  Element element;
  /// Computes the products that have no kernel, or whose kernel declines.
  std::shared_ptr<const ProductKernel> defaultKernel;
  /// Whether it runs for all segments of a batch at once, so that a whole copy
  /// of an operand would exist once for each.
  bool perSegment = false;
  /// Roughly the bytes of the function's arguments that the chain does not
  /// read. In a network, these are the parameters of the other layers.
  int64_t otherBytes = 0;

  StageId root() const { return stages.size() - 1; }
  /// The product stages, in order. A schedule has one entry for each.
  llvm::SmallVector<StageId> products() const;
  bool has(Stage::Kind kind) const;
  /// The accesses to `tensor`, plus one if it is a result.
  unsigned countUses(TensorId tensor) const;
  /// The stage that decodes what `access` reads from operands alone, if any.
  const Stage *decodingOf(const Access &access) const;
  /// Whether `access` reads a constant, or what is decoded from constants.
  bool isWeight(const Access &access) const;
  /// The loops that move `indices`, directly or through windows.
  llvm::SmallBitVector loopsOf(llvm::ArrayRef<Index> indices) const;
};

} // namespace braid::model

#endif // BRAID_MODEL_CHAIN_H
