//===- NestBuilder.h - Builds a nest on demand ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The nest is built from the root: a stage asks for its operands, and each is
// computed or copied in the innermost open loop that moves it.
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_MODEL_CORE_NESTBUILDER_H
#define BRAID_LIB_MODEL_CORE_NESTBUILDER_H

#include "NestScopes.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace braid::model {

using Indices = llvm::SmallVector<Index, 4>;

inline Indices indicesOf(llvm::ArrayRef<LoopId> loops) {
  return llvm::map_to_vector<4>(loops, Index::of);
}

inline bool moves(llvm::ArrayRef<Index> indices, LoopId loop) {
  return llvm::any_of(indices, [&](const Index &i) { return i.stepOf(loop); });
}

/// Moves the subscript that `loop` moves to the end.
inline Indices withLast(Indices indices, std::optional<LoopId> loop) {
  auto *found = llvm::find_if(
      indices, [&](const Index &i) { return loop && i.stepOf(*loop); });
  if (found != indices.end())
    std::rotate(found, found + 1, indices.end());
  return indices;
}

/// The running state of a softmax, a value for each row.
struct Statistics {
  View max, sum, decay;
};

class NestBuilder {
public:
  NestBuilder(const Chain &chain, const Schedule &schedule,
              const Machine &machine)
      : chain(chain), schedule(schedule), machine(machine), scopes(chain),
        products(chain.products()) {}

  std::variant<Nest, Illegal> build();

private:
  // Buffers. A `narrow` one keeps its tensor's type.
  View addBuffer(Buffer::Kind kind, std::optional<TensorId> tensor,
                 const Indices &indices, const NestScopes &block,
                 std::optional<Tile> slabs = std::nullopt, bool narrow = false);
  View place(std::optional<TensorId> tensor, const Indices &indices,
             bool narrow = false);
  View external(TensorId tensor, const Indices &indices);
  Statistics placeStatistics(StageId softmax, std::optional<LoopId> lanes);
  static Step copyStep(const View &from, const View &to);

  // Operands.
  Indices layoutOf(StageId id, std::optional<LoopId> lanes) const;
  View read(const Access &access, std::optional<LoopId> lanes, bool copy,
            bool keepHalo = false, bool narrow = false);
  View packWhole(StageId id, const Access &access, bool narrow);
  bool multipliesPairs(StageId id) const;
  bool isReadInOnePass(const Stage &product, const View &view) const;
  bool canStream(const Stage &product, const View &view) const;
  bool canStreamRows(StageId id, const View &view) const;
  bool isFresh(const View &view) const;
  void slide(const Access &access, const View &tile);

  // Stages.
  View compute(StageId id, std::optional<LoopId> lanes,
               const Access *slidingReader = nullptr);
  View computeSoftmax(StageId id, std::optional<LoopId> lanes);
  void computeGroup(llvm::ArrayRef<StageId> group, const View &tile,
                    llvm::ArrayRef<Tile> nest);
  void computeProduct(StageId id, const View &sum, llvm::ArrayRef<Tile> nest);
  void computeSplit(StageId id, Tile split);
  void computeRoot();
  View placeResult(StageId id, const Indices &layout);
  void store(StageId id, const View &tile);
  llvm::ArrayRef<Tile> openLeading(StageId id);
  std::optional<StageId> onlineSoftmax(StageId product) const;

  const ProductSchedule &scheduleOf(StageId id) const {
    return schedule.products[llvm::find(products, id) - products.begin()];
  }
  void refuse(std::string message, std::string advice, StageId stage) {
    if (!illegal)
      illegal = Illegal{std::move(message), std::move(advice), stage};
  }

  const Chain &chain;
  const Schedule &schedule;
  const Machine &machine;
  NestScopes scopes;
  llvm::SmallVector<StageId> products;
  Nest nest;
  std::optional<Illegal> illegal;
  /// What the phase that splits a sum leaves for the one that merges it.
  Step pendingMerge;
  /// For each softmax that its consumer normalises, its state, and the depth at
  /// which the consumer placed it if the rows arrive in several blocks.
  llvm::SmallDenseMap<StageId, Statistics, 2> statistics;
  llvm::SmallDenseMap<StageId, std::optional<size_t>, 2> online;
};

} // namespace braid::model

#endif // BRAID_LIB_MODEL_CORE_NESTBUILDER_H
