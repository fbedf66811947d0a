//===- Products.cpp - Which products a GPU takes, and how -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Core/Legality.h"
#include "GpuModel.h"

#include "llvm/ADT/StringExtras.h"

using namespace braid::model;
using llvm::is_contained;

constexpr int64_t kMostStages = 8, kMostWarps = 8, kMostGroups = 3;

int64_t Gpu::getCapability() const {
  int64_t capability = 0;
  llvm::StringRef(chip)
      .drop_until(llvm::isDigit)
      .consumeInteger(10, capability);
  return capability;
}

bool braid::model::isPlainIn(const Access &access, LoopId loop) {
  return is_contained(access.indices, Index::of(loop));
}

bool braid::model::canBeColumns(const Chain &chain, const Stage &product,
                                LoopId loop) {
  const Access &lhs = product.inputs[0], &rhs = product.inputs[1];
  return is_contained(product.loops, loop) && !chain.loops[loop].window &&
         lhs.moves(loop) != rhs.moves(loop) &&
         (isPlainIn(lhs, loop) || isPlainIn(rhs, loop));
}

std::optional<LoopId> braid::model::findDepth(const Chain &chain,
                                              const Stage &product) {
  std::optional<LoopId> depth;
  for (LoopId loop : product.reductions)
    if (isPlainIn(product.inputs[0], loop) &&
        isPlainIn(product.inputs[1], loop) &&
        (!depth || chain.loops[loop].extent != 1))
      depth = loop;
  return depth;
}

std::optional<Element> braid::model::findHalfType(const Chain &chain,
                                                  const Stage &product) {
  for (unsigned side : {0, 1}) {
    Element half = chain.tensors[product.inputs[side].tensor].element;
    const Tensor &other = chain.tensors[product.inputs[1 - side].tensor];
    // Rounding a softmax's weights is no worse than rounding their weighted
    // sum.
    bool mayRound =
        other.producer &&
        chain.stages[*other.producer].kind == Stage::Kind::Softmax &&
        other.element == chain.element &&
        llvm::all_of(chain.results, [&](TensorId result) {
          return chain.tensors[result].element == half;
        });
    if (chain.element.bits == 32 && half.bits == 16 &&
        (other.element == half || mayRound))
      return half;
  }
  return std::nullopt;
}

Engine braid::model::getEngine(const Chain &chain, const Stage &product,
                               Engine wanted) {
  if (wanted == Engine::Fma || !findDepth(chain, product))
    return Engine::Fma;
  if (findHalfType(chain, product))
    return wanted == Engine::Wgmma ? wanted : Engine::Mma;
  return wanted == Engine::Tf32 && chain.element.bits == 32 ? wanted
                                                            : Engine::Fma;
}

bool braid::model::followsProduct(const Chain &chain, TensorId tensor) {
  llvm::SmallBitVector follows(chain.tensors.size());
  for (const Stage &stage : chain.stages)
    follows[stage.result] =
        stage.kind == Stage::Kind::Product ||
        stage.kind == Stage::Kind::Softmax ||
        llvm::any_of(stage.inputs, [&](const Access &input) {
          return follows.test(input.tensor);
        });
  return follows[tensor];
}

static const char *checkBlock(const Chain &chain, const BlockSchedule &block,
                              const Gpu &gpu) {
  if (block.stages < 2 || block.stages > kMostStages)
    return "a pipeline has from 2 to 8 stages";
  if (block.engine != Engine::Wgmma)
    return block.rowWarps < 1 || block.columnWarps < 1 ||
                   std::max(block.rowWarps, block.columnWarps) > kMostWarps ||
                   block.rowWarps * block.columnWarps > kMostWarps
               ? "a block has from 1 to 8 warps"
               : nullptr;
  if (!gpu.hasWgmma())
    return "only sm_90a has wgmma";
  for (StageId id : chain.products())
    if (getEngine(chain, chain.stages[id], block.engine) != block.engine)
      return "wgmma takes matrices of f16 or bf16";
  if (block.rowWarps > kMostGroups * kGroupWarps)
    return "a block has from 1 to 3 warpgroups that multiply";
  if (block.cluster < 1 || block.cluster > 2)
    return "a cluster has one block or two";
  if (block.alternates &&
      (block.rowWarps != kGroupWarps || chain.products().size() > 1))
    return "only single warpgroups alternate, and only at a lone product";
  return nullptr;
}

/// Why `tile` cannot be a level inside `outer`, of `product` or before it.
static std::optional<std::string> checkLevel(const Chain &chain,
                                             const Stage &product, Tile tile,
                                             llvm::ArrayRef<Tile> outer) {
  const Loop &loop = chain.loops[tile.loop];
  std::string name = quote(chain, tile.loop);
  if (loop.window)
    return "loop " + name + " follows a window, and takes no tile";
  for (Tile level : outer)
    if (level.loop == tile.loop && level.size > tile.size &&
        level.size % tile.size &&
        (loop.extent == kDynamic || loop.extent > level.size))
      return "the tiles of loop " + name + " do not divide each other";
  // Only past the end of an operand does a tile hold zeros.
  if (is_contained(product.reductions, tile.loop) && tile.size > 1 &&
      !(isPlainIn(product.inputs[0], tile.loop) &&
        isPlainIn(product.inputs[1], tile.loop)) &&
      (loop.extent == kDynamic ||
       (loop.extent > tile.size && loop.extent % tile.size)))
    return "the tile of loop " + name + " must divide it, as it is a window";
  return std::nullopt;
}

std::optional<Illegal> braid::model::checkGpuLoops(const Chain &chain,
                                                   const Schedule &schedule,
                                                   const Gpu &gpu) {
  if (schedule.products.empty()) {
    if (chain.has(Stage::Kind::Softmax))
      return Illegal{"a softmax needs a product beside it", "", chain.root()};
    return std::nullopt;
  }
  if (const char *fault = checkBlock(chain, schedule.block, gpu))
    return Illegal{fault, "", chain.root()};
  for (auto [id, own] : llvm::zip_equal(chain.products(), schedule.products)) {
    const Stage &product = chain.stages[id];
    if (!canBeColumns(chain, product, own.lanes))
      return Illegal{"loop " + quote(chain, own.lanes) +
                         " cannot be the columns of a matrix",
                     "'lanes' must subscript one operand of this product", id};
    if (own.keepHalo || is_contained(own.packing, Packing::Whole))
      return Illegal{"a GPU keeps no halo, and packs no whole operand", "", id};
    llvm::SmallVector<Tile, 4> levels = schedule.parallel;
    levels.append(own.nest);
    for (auto [depth, tile] : llvm::enumerate(levels))
      if (std::optional<std::string> fault = checkLevel(
              chain, product, tile, llvm::ArrayRef(levels).take_front(depth)))
        return Illegal{*fault, "", id};
  }
  for (Tile tile : schedule.parallel)
    if (chain.perSegment && !is_contained(chain.stages.back().loops, tile.loop))
      return Illegal{"a reduction within a ragged map cannot be split", "",
                     chain.root()};
  return std::nullopt;
}
