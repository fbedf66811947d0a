//===- Block.cpp - The part of the loops that a step covers ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Block.h"

#include "llvm/ADT/STLExtras.h"

using namespace braid::model;

/// The bytes by which one iteration of `loop` moves `view`, or 0 if unknown.
static int64_t pitchOf(const Buffer &buffer, const View &view, LoopId loop) {
  int64_t stride = buffer.elementBytes;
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

ProductShape::ProductShape(const Chain &chain, const Schedule &all,
                           const Nest &nest, const Step &step,
                           const Block &block, const Machine &machine) {
  StageId id = step.stage;
  const Stage &stage = chain.stages[id];
  schedule = &all.products[llvm::count_if(
      llvm::ArrayRef(chain.stages).take_front(id),
      [](const Stage &other) { return other.kind == Stage::Kind::Product; })];
  dot = llvm::is_contained(stage.reductions, schedule->lanes);
  rows = schedule->rows ? block.extent(*schedule->rows) : 1;
  vectors = ceilDiv(block.extent(schedule->lanes),
                    machine.vectorBytes / chain.elementBytes);
  for (LoopId loop : stage.loops) {
    if (loop == schedule->lanes || loop == schedule->rows)
      continue;
    others *= block.extent(loop);
    if (dot && block.extent(loop) > 1)
      columns = loop;
  }
  for (LoopId loop : stage.reductions)
    if (loop != schedule->lanes)
      depth *= block.extent(loop);

  outer = {rows,
           block.extent(schedule->lanes),
           machine.vectorBytes / chain.elementBytes,
           depth,
           block.extent(stage.reductions.back()),
           OuterProducts::Scalars::Scattered};
  outer.limit = {schedule->mostRows, schedule->mostVectors};
  for (const View &input : step.inputs) {
    const Buffer &buffer = nest.buffers[input.buffer];
    outer.pairs = buffer.elementBytes < chain.elementBytes;
    bool pastRows = false;
    for (auto [index, size] : llvm::zip(input.indices, buffer.sizes)) {
      outer.indirectRows |= pastRows && size == kDynamic;
      pastRows |= schedule->rows && index.stepOf(*schedule->rows);
    }
    if (input.indices.empty() || input.indices.back().stepOf(schedule->lanes))
      continue;
    if (schedule->rows)
      outer.rowPitch = pitchOf(buffer, input, *schedule->rows);
    if (input.indices.back().stepOf(stage.reductions.back()) == 1)
      outer.scalars = OuterProducts::Scalars::AlongDepth;
    else if (schedule->rows &&
             input.indices.back().stepOf(*schedule->rows) == 1)
      outer.scalars = OuterProducts::Scalars::AlongRows;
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

bool braid::model::startsProduct(llvm::ArrayRef<Step> steps, size_t i) {
  return (steps[i].kind == Step::Kind::FillZero ||
          steps[i].kind == Step::Kind::Rescale) &&
         i + 1 < steps.size() && steps[i + 1].kind == Step::Kind::Product &&
         steps[i + 1].output.buffer == steps[i].output.buffer;
}

bool braid::model::endsProduct(const Chain &chain, llvm::ArrayRef<Step> steps,
                               size_t i) {
  return steps[i].kind == Step::Kind::Map && i > 0 &&
         steps[i - 1].kind == Step::Kind::Product &&
         steps[i - 1].output.buffer == steps[i].output.buffer;
}
