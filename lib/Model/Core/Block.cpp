//===- Block.cpp - The part of the loops that a step covers ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Block.h"

#include "llvm/ADT/STLExtras.h"

using namespace braid::model;

/// Instructions that gather the lanes of a vector into one value.
constexpr double kCombineInstructions = 10;
/// A core starts on the next fold while it finishes one of this many steps.
constexpr double kOverlappedSteps = 64;

/// The bytes by which one iteration of `loop` moves `view`, or 0 if unknown.
static int64_t pitchOf(const Buffer &buffer, const View &view, LoopId loop) {
  int64_t stride = buffer.element.bytes();
  for (auto [index, size] :
       llvm::reverse(llvm::zip(view.indices, buffer.sizes))) {
    if (int64_t step = index.stepOf(loop))
      return step * stride;
    if (size == kDynamic)
      break;
    stride *= size;
  }
  return 0;
}

/// Whether all that `step` touches runs straight on from the `count` steps of
/// `inner` to the next one of `outer`.
static bool continues(const Nest &nest, const Step &step, LoopId outer,
                      LoopId inner, int64_t count) {
  auto runsOn = [&](const View &view) {
    const Buffer &buffer = nest.buffers[view.buffer];
    return !llvm::is_contained(buffer.sizes, kDynamic) &&
           pitchOf(buffer, view, outer) == count * pitchOf(buffer, view, inner);
  };
  return runsOn(step.output) && llvm::all_of(step.inputs, runsOn) &&
         llvm::all_of(step.body, [&](const Step &epilogue) {
           return llvm::all_of(epilogue.inputs, runsOn);
         });
}

ProductShape::ProductShape(const Chain &chain, const Schedule &all,
                           const Nest &nest, const Step &step,
                           const Block &covered, const Machine &machine) {
  const Stage &stage = chain.stages[step.stage];
  schedule = &all.products[llvm::count_if(
      llvm::ArrayRef(chain.stages).take_front(step.stage),
      [](const Stage &other) { return other.kind == Stage::Kind::Product; })];
  kernel = step.kernel;
  block.dot = llvm::is_contained(stage.reductions, schedule->lanes);
  block.rows = schedule->rows ? covered.extent(*schedule->rows) : 1;
  block.lanes = machine.vectorBytes / chain.element.bytes();
  block.limit = {schedule->mostRows, schedule->mostVectors};
  for (LoopId loop : stage.loops) {
    if (loop == schedule->lanes || loop == schedule->rows)
      continue;
    if (!block.dot && schedule->rows && !outerRows &&
        covered.extent(loop) > 1 &&
        continues(nest, step, loop, *schedule->rows, block.rows)) {
      outerRows = loop;
      block.rows *= covered.extent(loop);
      continue;
    }
    repeats *= covered.extent(loop);
    if (block.dot && covered.extent(loop) > 1)
      columns = loop;
  }
  if (!block.dot)
    block.columns = covered.extent(schedule->lanes);
  if (columns)
    repeats /= block.columns = covered.extent(*columns);
  block.depth = 1;
  for (LoopId loop : stage.reductions)
    block.depth *= covered.extent(loop);
  block.innerDepth =
      covered.extent(block.dot ? schedule->lanes : stage.reductions.back());

  block.elementwise =
      !block.dot && llvm::all_of(stage.inputs, [&](const Access &input) {
        return input.moves(schedule->lanes);
      });
  if (block.elementwise && schedule->rows)
    for (const Access &input : stage.inputs)
      for (const Index &index : input.indices)
        if (int64_t tap = index.stepOf(stage.reductions.back());
            tap && index.stepOf(*schedule->rows) % tap == 0)
          block.windowStep += index.stepOf(*schedule->rows) / tap;

  block.scalars = ProductBlock::Scalars::Scattered;
  for (auto [input, element] : llvm::zip(step.inputs, block.elements)) {
    const Buffer &buffer = nest.buffers[input.buffer];
    element = buffer.element;
    block.storedInPairs |= buffer.paired.has_value();
    bool pastRows = false;
    for (auto [index, size] : llvm::zip(input.indices, buffer.sizes)) {
      block.indirectRows |= pastRows && size == kDynamic;
      pastRows |= schedule->rows && index.stepOf(*schedule->rows);
    }
    if (input.indices.empty() || input.indices.back().stepOf(schedule->lanes))
      continue;
    if (schedule->rows)
      block.rowPitch = pitchOf(buffer, input, *schedule->rows);
    if (input.indices.back().stepOf(stage.reductions.back()) == 1)
      block.scalars = ProductBlock::Scalars::AlongDepth;
    else if (schedule->rows &&
             input.indices.back().stepOf(*schedule->rows) == 1)
      block.scalars = ProductBlock::Scalars::AlongRows;
  }
}

llvm::SmallVector<int64_t, 4>
braid::model::allocatedSizes(const Chain &chain, const Buffer &buffer) {
  bool external = buffer.kind == Buffer::Kind::External;
  llvm::SmallVector<int64_t, 4> sizes =
      external ? chain.tensors[*buffer.tensor].shape : buffer.sizes;
  for (auto [dim, size] : llvm::enumerate(sizes))
    size = size == kDynamic ? Block(chain).span(buffer.dims[dim])
                            : std::max<int64_t>(size, 1);
  return sizes;
}

bool braid::model::isPlainOperand(const Chain &chain, const Access &access) {
  return !chain.tensors[access.tensor].producer && !access.padded &&
         llvm::all_of(access.indices, [&](const Index &index) {
           std::optional<LoopId> loop = index.asLoop();
           return loop ? !chain.loops[*loop].window : index.terms.empty();
         });
}

int64_t braid::model::strideOf(const Buffer &buffer, const View &view,
                               LoopId loop) {
  int64_t total = 0;
  for (auto [index, size] : llvm::zip(view.indices, buffer.sizes))
    total = std::min(total, kAssumedExtent) *
                (size == kDynamic ? kAssumedExtent
                                  : std::min(size, kAssumedExtent)) +
            index.stepOf(loop);
  return total;
}

const Index *braid::model::findInnermost(const Chain &chain,
                                         llvm::ArrayRef<Index> indices) {
  for (const Index &index : llvm::reverse(indices))
    for (Index::Term term : index.terms)
      if (chain.loops[term.loop].extent != 1)
        return &index;
  return nullptr;
}

double braid::model::reduceCycles(const Chain &chain, const Nest &nest,
                                  const Step &step, std::optional<LoopId> lanes,
                                  llvm::function_ref<int64_t(LoopId)> extentOf,
                                  const Machine &machine) {
  const Stage &stage = chain.stages[step.stage];
  auto width = static_cast<int64_t>(
      lanes ? std::min<uint64_t>(machine.vectorBytes / chain.element.bytes(),
                                 llvm::PowerOf2Ceil(extentOf(*lanes)))
            : 1);
  auto countSteps = [&](llvm::ArrayRef<LoopId> loops) {
    double steps = 1;
    for (LoopId loop : loops)
      steps *= ceilDiv(extentOf(loop), loop == lanes ? width : 1);
    return steps;
  };
  auto countAccesses = [&](const View &view, int64_t longest) {
    int64_t stride =
        lanes ? strideOf(nest.buffers[view.buffer], view, *lanes) : 0;
    return stride <= longest ? std::max<int64_t>(stride, 1) : width;
  };
  double loads = 0;
  for (auto [access, view] : llvm::zip_equal(stage.inputs, step.inputs))
    if (!access.isStart)
      loads += countAccesses(view, kLongestLoadStep);
  double each = std::max(
      {stage.instructions / machine.fmasPerCycle, loads / machine.loadsPerCycle,
       (stage.instructions + loads) / machine.instructionsPerCycle});
  // Each step waits for the one before it. Only short folds overlap.
  if (countSteps(stage.reductions) > kOverlappedSteps)
    each = std::max(each, machine.fmaLatency /
                              (lanes && extentOf(*lanes) > width ? 2.0 : 1.0));
  double end = lanes && llvm::is_contained(stage.reductions, *lanes)
                   ? kCombineInstructions / machine.fmasPerCycle
                   : 2 * countAccesses(step.output, 1) / machine.storesPerCycle;
  return countSteps(stage.loops) * (countSteps(stage.reductions) * each + end);
}
