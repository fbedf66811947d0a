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

#include "Block.h"
#include "NestScopes.h"
#include "braid/Model/ProductKernel.h"

namespace braid::model {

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

/// What a step asks of the block of an input.
struct Demand {
  /// The loop along which vectors are loaded, and the longest step between
  /// their lanes that is no reason to copy the block.
  std::optional<LoopId> lanes = std::nullopt;
  std::optional<int64_t> longestStep = std::nullopt;
  /// The type that it must hold, if any.
  std::optional<Element> element = std::nullopt;
  bool copy = false;
  bool keepHalo = false;
  /// Whether the rows of a copy must follow each other without gaps.
  bool dense = false;
  /// The loop whose steps a copy should store two by two.
  std::optional<LoopId> pairs = std::nullopt;
};

class NestBuilder {
public:
  NestBuilder(const Chain &chain, const Schedule &schedule,
              const Machine &machine)
      : chain(chain), schedule(schedule), machine(machine), scopes(chain),
        products(chain.products()) {}

  std::variant<Nest, Illegal> build();

private:
  // Buffers. Unless `demand` says otherwise, they hold `tileElement`.
  View addBuffer(Buffer::Kind kind, std::optional<TensorId> tensor,
                 const Indices &indices, const NestScopes &block,
                 std::optional<Tile> slabs = std::nullopt,
                 const Demand &demand = {});
  View place(std::optional<TensorId> tensor, const Indices &indices,
             const Demand &demand = {});
  View external(TensorId tensor, const Indices &indices);
  Statistics placeStatistics(StageId softmax, std::optional<LoopId> lanes);
  static Step copyStep(const View &from, const View &to);

  // Operands.
  Indices layoutOf(StageId id, std::optional<LoopId> lanes) const;
  View produce(const Access &access, const Demand &demand);
  View read(const Access &access, Demand demand);
  View packWhole(StageId id, const Access &access, const Demand &demand);
  Step decode(StageId id, unsigned operand);
  bool decodesOnLoad(StageId id, unsigned operand) const;
  View packPanel(StageId id, const Access &access, const Demand &demand);
  Indices packedLayout(StageId id, const Access &access) const;
  bool isPaired(LoopId loop) const;
  void clearPadding(const Access &access, const View &tile);
  bool isReadInOnePass(const Stage &product, const View &view) const;
  bool canStream(const Stage &product, const View &view) const;
  bool canStreamRows(StageId id, const View &view) const;
  bool isFresh(const View &view) const;
  void slide(const Access &access, const View &tile);

  // What differs on a GPU; in Gpu/GpuNest.cpp.
  Step stageFactors(StageId id, const View &sum);
  View stageFactor(StageId id, unsigned operand, Engine engine);
  llvm::SmallVector<LoopId, 4> orderRows(const Stage &stage) const;
  void computeFactor(const Access &access, const View &factor);
  llvm::SmallVector<Tile, 4> getMergeTiles(StageId id) const;

  // Stages.
  void computeInto(StageId id, const View &tile);
  View compute(StageId id, std::optional<LoopId> lanes,
               const Access *slidingReader = nullptr);
  View computeSoftmax(StageId id, std::optional<LoopId> lanes);
  void computeGroup(llvm::ArrayRef<StageId> group, const View &tile,
                    llvm::ArrayRef<Tile> nest);
  void computeReduction(StageId id, const View &tile);
  std::optional<LoopId> chooseLanes(const Step &reduce) const;
  Step readFactors(StageId id, const View &sum);
  void computeProduct(StageId id, const View &sum, llvm::ArrayRef<Tile> nest,
                      bool isPart = false);
  bool addEpilogue(Step &map);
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
