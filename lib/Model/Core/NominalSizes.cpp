//===- NominalSizes.cpp - Sizes to plan dynamic loops for -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Block.h"
#include "LoopRoles.h"
#include "braid/Model/Cost.h"

#include <cmath>

using namespace braid::model;

namespace {
/// What the loops of one role come to together.
struct Sizes {
  int64_t batch;
  /// A sequence, an image, or any side of a lone product.
  int64_t length;
  /// What only one product of several runs over, such as a head's size.
  int64_t features;
};
} // namespace

constexpr Sizes kShort = {4, 256, 64};
constexpr Sizes kLong = {4, 2048, 128};
/// A larger hint would change no plan, and its products could overflow.
constexpr int64_t kLargestTypical = 1 << 16;
/// The extent of a filter.
constexpr int64_t kWindow = 3;

/// Gives the dynamic ones of `loops` equal extents, to make `total` in all.
static void share(Chain &chain, const Stage &stage,
                  llvm::ArrayRef<LoopId> loops, double total) {
  llvm::SmallVector<Loop *> open;
  for (LoopId id : loops) {
    Loop &loop = chain.loops[id];
    if (loop.extent == kDynamic && loop.window)
      loop.extent = Block(chain).span(*loop.window);
    if (loop.extent == kDynamic && isFilterLoop(stage, id))
      loop.extent = kWindow;
    if (loop.extent == kDynamic)
      open.push_back(&loop);
    else
      total /= std::max<int64_t>(loop.extent, 1);
  }
  // Innermost first, since that is where vectors and register tiles run.
  for (size_t left = open.size(); left > 0; --left) {
    int64_t extent = std::pow(total, 1.0 / left);
    open[left - 1]->extent = llvm::PowerOf2Ceil(std::max<int64_t>(extent, 2));
    total /= open[left - 1]->extent;
  }
}

Chain braid::model::withNominalSizes(Chain chain, Nominal nominal) {
  const Sizes &sizes = nominal == Nominal::Short ? kShort : kLong;
  for (Loop &loop : chain.loops)
    if (loop.extent == kDynamic && loop.typical > 0)
      loop.extent = std::min(loop.typical, kLargestTypical) *
                    (nominal == Nominal::Short ? 1 : 2);
  llvm::SmallVector<StageId> products = chain.products();
  llvm::SmallVector<LoopRoles> roles;
  for (StageId id : products)
    roles.emplace_back(chain, chain.stages[id]);

  // Consumers come first, since their loops size their producers' windows.
  for (size_t i = products.size(); i-- > 0;) {
    for (Role role : {Role::Batch, Role::Lhs, Role::Rhs, Role::Reduction}) {
      llvm::ArrayRef<LoopId> loops = roles[i][role];
      bool shared = llvm::any_of(loops, [&](LoopId loop) {
        return llvm::count_if(roles, [&](const LoopRoles &other) {
                 return other.of(loop).has_value();
               }) > 1;
      });
      share(chain, chain.stages[products[i]], loops,
            role == Role::Batch              ? sizes.batch
            : shared || products.size() == 1 ? sizes.length
                                             : sizes.features);
    }
  }
  for (const Stage &stage : llvm::reverse(chain.stages)) {
    share(chain, stage, stage.loops, sizes.length);
    share(chain, stage, stage.reductions, sizes.features);
  }
  for (Loop &loop : chain.loops)
    if (loop.extent == kDynamic)
      loop.extent = 1;

  Block whole(chain);
  auto fill = [&](TensorId tensor, size_t dim, const Index &index) {
    int64_t &size = chain.tensors[tensor].shape[dim];
    if (size == kDynamic)
      size = whole.span(index);
  };
  for (const Stage &stage : chain.stages) {
    for (auto [dim, loop] : llvm::enumerate(stage.loops)) {
      fill(stage.result, dim, Index::of(loop));
      for (TensorId sibling : stage.siblings)
        fill(sibling, dim, Index::of(loop));
    }
    for (const Access &access : stage.inputs)
      for (auto [dim, index] : llvm::enumerate(access.indices))
        fill(access.tensor, dim, index);
  }
  return chain;
}
