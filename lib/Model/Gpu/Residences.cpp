//===- Residences.cpp - Where a GPU keeps each block ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Any block can lie in shared memory, where all threads find it. Sums must be
// in registers, and what is computed from them stays there as long as each
// thread needs only its own elements.
//
//===----------------------------------------------------------------------===//

#include "../Core/Legality.h"
#include "GpuModel.h"

#include <numeric>

using namespace braid::model;
using Kind = Step::Kind;
using Space = Residence::Space;

/// The terms that tensor cores, and plain multiply-adds, take at a time.
constexpr int64_t kTensorDepth = 16, kFmaDepth = 4;
/// Keeps the arithmetic on a buffer's sizes from overflowing.
constexpr double kMostElements = 1 << 20;

int64_t braid::model::countRows(const Buffer &buffer) {
  bool hasColumns = !buffer.sizes.empty() &&
                    buffer.residence.space != Space::Rows &&
                    buffer.residence.space != Space::RowSums;
  return llvm::product_of(llvm::ArrayRef(buffer.sizes).drop_back(hasColumns));
}

namespace {
class PhaseLayout {
public:
  PhaseLayout(const Chain &chain, const Schedule &schedule, Nest &nest,
              Phase &phase)
      : chain(chain), schedule(schedule), nest(nest), phase(phase),
        block(phase.block), multiples(chain.loops.size(), 1) {
    forEachStep(phase.steps, [&](Step &step) { steps.push_back(&step); });
  }
  std::optional<Illegal> run();

private:
  Buffer &bufferOf(const View &view) { return nest.buffers[view.buffer]; }
  Space &spaceOf(const View &view) { return bufferOf(view).residence.space; }
  bool isScratch(const View &view) {
    return bufferOf(view).kind == Buffer::Kind::Scratch;
  }
  Indices rowsOf(const View &view);
  const Step *findReader(const View &factor);
  bool mayStayInRegisters(const View &factor, const View *source);
  void chooseSpace(const Step &step);
  void checkRegisters(const Step &step);
  void findMultiples(const Step &step);
  void pad(Buffer &buffer);
  void layOutShared(const View &view);
  void deferRounding();
  void refuse(std::string message, StageId stage) {
    if (!illegal)
      illegal = Illegal{std::move(message), "", stage};
  }

  const Chain &chain;
  const Schedule &schedule;
  Nest &nest;
  Phase &phase;
  ThreadBlock &block;
  llvm::SmallVector<Step *, 32> steps;
  /// What each loop is padded to a multiple of.
  llvm::SmallVector<int64_t> multiples;
  std::optional<Illegal> illegal;
};
} // namespace

/// The subscripts that tell the rows of a block apart.
Indices PhaseLayout::rowsOf(const View &view) {
  Indices rows;
  bool hasColumns =
      spaceOf(view) == Space::Matrix || spaceOf(view) == Space::Shared;
  for (size_t dim = 0; dim + hasColumns < view.indices.size(); ++dim)
    if (bufferOf(view).sizes[dim] != 1)
      rows.push_back(view.indices[dim]);
  return rows;
}

const Step *PhaseLayout::findReader(const View &factor) {
  for (const Step *step : steps)
    for (const View &input : step->inputs)
      if (step->kind == Kind::Product && input.buffer == factor.buffer)
        return step;
  return nullptr;
}

/// Tensor cores take the left factor from registers, in the layout of sums.
/// `source` is the matrix in registers that it is computed from, if any.
bool PhaseLayout::mayStayInRegisters(const View &factor, const View *source) {
  const Step &product = *findReader(factor);
  const Stage &stage = chain.stages[product.stage];
  return (product.engine == Engine::Mma || product.engine == Engine::Wgmma) &&
         block.columnWarps == 1 && llvm::is_contained(product.inputs, factor) &&
         llvm::none_of(stage.inputs,
                       [&](const Access &input) {
                         return input.padded &&
                                input.tensor == bufferOf(factor).tensor;
                       }) &&
         !llvm::is_contained(factor.indices, product.output.indices.back()) &&
         factor.indices.back().asLoop() == findDepth(chain, stage) &&
         rowsOf(factor) == rowsOf(product.output) &&
         (!source || (rowsOf(*source) == rowsOf(factor) &&
                      source->indices.back() == factor.indices.back()));
}

void PhaseLayout::chooseSpace(const Step &step) {
  const View &out = step.output;
  if ((step.kind != Kind::Copy && step.kind != Kind::Map) || !isScratch(out) ||
      spaceOf(out) != Space::Shared)
    return;
  const View *source = llvm::find_if(step.inputs, [&](const View &input) {
    return spaceOf(input) == Space::Matrix;
  });
  bool fromRegisters = source != step.inputs.end();
  if (fromRegisters) {
    // A tile that is filled in parts is larger than they are.
    for (auto [index, size] :
         llvm::zip(source->indices, bufferOf(*source).sizes))
      for (auto [own, ownSize] : llvm::zip(out.indices, bufferOf(out).sizes))
        if (own == index && ownSize != size)
          return;
  }
  if (bufferOf(out).residence.isFactor
          ? (fromRegisters || step.kind == Kind::Map) &&
                mayStayInRegisters(out, fromRegisters ? source : nullptr)
          : fromRegisters && source->indices == out.indices)
    spaceOf(out) = Space::Matrix;
}

/// Each thread must hold the same elements of all that a step has in registers.
void PhaseLayout::checkRegisters(const Step &step) {
  if (step.kind == Kind::Loop || step.kind == Kind::Product)
    return;
  llvm::SmallVector<View, 2> views = step.inputs;
  views.push_back(step.output);
  const View *matrix = nullptr, *first = nullptr;
  for (const View &view : views) {
    if (spaceOf(view) == Space::Shared)
      continue;
    first = first ? first : &view;
    if (spaceOf(view) == Space::Matrix && !matrix)
      matrix = &view;
    if (rowsOf(view) != rowsOf(*first) ||
        (spaceOf(view) == Space::Matrix &&
         !(view.indices.back() == matrix->indices.back())))
      refuse("a stage combines products whose rows or columns differ",
             step.stage);
  }
  if (step.kind == Kind::Softmax &&
      (block.columnWarps > 1 ||
       step.output.indices.back().asLoop() !=
           chain.stages[step.stage].reductions.front()))
    refuse("a softmax needs its rows in one warp", step.stage);
  if (step.kind == Kind::Map && matrix)
    for (const Index &index : step.output.indices)
      if (!llvm::is_contained(matrix->indices, index) &&
          chain.loops[*index.asLoop()].extent != 1)
        refuse("a stage broadcasts the result of a product", step.stage);
}

void PhaseLayout::findMultiples(const Step &step) {
  auto require = [&](std::optional<LoopId> loop, int64_t multiple) {
    if (loop)
      multiples[*loop] = std::lcm(multiples[*loop], multiple);
  };
  if (step.kind == Kind::Place && spaceOf(step.output) == Space::Matrix)
    require(step.output.indices.back().asLoop(), kWarpRows * block.columnWarps);
  if (step.kind != Kind::Product)
    return;
  const Stage &stage = chain.stages[step.stage];
  bool isFma = step.engine == Engine::Fma;
  require(findDepth(chain, stage), isFma ? kFmaDepth : kTensorDepth);
  for (const View &factor : step.inputs)
    if (llvm::is_contained(rowsOf(step.output), factor.indices.back()) &&
        !chain.loops[*factor.indices.back().asLoop()].window)
      require(factor.indices.back().asLoop(),
              isFma ? kFmaDepth : kWarpRows * block.rowWarps);
}

void PhaseLayout::pad(Buffer &buffer) {
  for (auto [index, size] : llvm::zip_equal(buffer.dims, buffer.sizes)) {
    if (std::optional<LoopId> loop = index.asLoop())
      size = llvm::alignTo(size, multiples[*loop]);
    else if (llvm::any_of(index.terms, [&](Index::Term term) {
               return multiples[term.loop] > 1;
             }))
      refuse("a window slides along the columns of a product", chain.root());
  }
}

/// A strided window of one tap needs only every so many elements.
static void compress(const Chain &chain, llvm::ArrayRef<Tile> levels,
                     Buffer &buffer) {
  for (auto [index, size] : llvm::zip_equal(buffer.dims, buffer.sizes)) {
    int64_t step = 0;
    for (Index::Term term : index.terms)
      if (chain.loops[term.loop].extent != 1 &&
          llvm::none_of(levels, [&](Tile level) {
            return level.loop == term.loop && level.size == 1;
          }))
        step = std::gcd(step, term.step);
    buffer.residence.steps.push_back(std::max<int64_t>(step, 1));
    size = (size - 1) / buffer.residence.steps.back() + 1;
  }
}

void PhaseLayout::layOutShared(const View &view) {
  Buffer &buffer = bufferOf(view);
  Residence &own = buffer.residence;
  int64_t bytes = llvm::PowerOf2Ceil(buffer.element.bytes());
  int64_t rowBytes = bytes * (buffer.sizes.empty() ? 1 : buffer.sizes.back());
  bool isFetched = !own.steps.empty();
  own.rows = countRows(buffer);
  const Step *product = own.isFactor ? findReader(view) : nullptr;
  bool slides = llvm::any_of(
      buffer.dims, [](const Index &index) { return index.terms.size() > 1; });
  if (schedule.block.engine == Engine::Wgmma && bytes == 2 &&
      rowBytes % (2 * kVectorBytes) == 0 &&
      (isFetched || (product && !slides))) {
    own.swizzle = std::gcd(rowBytes, kWidestSwizzle);
    // wgmma reads the rows of all its warps, wanted or not.
    if (product &&
        !llvm::is_contained(view.indices, product->output.indices.back()) &&
        !llvm::is_contained(product->output.indices, view.indices.back())) {
      const Buffer &sums = bufferOf(product->output);
      own.rows += countPaddedRows(sums, block.rowWarps) - countRows(sums);
    }
    own.rows = llvm::alignTo(own.rows, kSwizzleRows);
  } else if (product || isFetched) {
    // The padding spreads the rows that a warp reads at once over the banks.
    bool isTransposed = product && llvm::is_contained(product->output.indices,
                                                      view.indices.back());
    own.pitch = llvm::alignTo(rowBytes, kVectorBytes) +
                (isTransposed && bytes > 2 ? 2 : 1) * kVectorBytes;
  } else {
    own.pitch = rowBytes;
  }
}

/// Lets a copy to a narrower type do the rounding of the map before it.
void PhaseLayout::deferRounding() {
  for (auto [map, copy] : llvm::zip(steps, llvm::drop_begin(steps))) {
    if (map->kind != Kind::Map || copy->kind != Kind::Copy ||
        !(copy->inputs[0] == map->output))
      continue;
    TensorId tensor = chain.stages[map->stage].result;
    map->roundsLater =
        chain.countUses(tensor) == 1 &&
        bufferOf(copy->output).element == chain.tensors[tensor].element;
  }
}

std::optional<Illegal> PhaseLayout::run() {
  bool multiplies = llvm::any_of(
      steps, [](const Step *step) { return step->kind == Kind::Product; });
  if (multiplies) {
    block.rowWarps = schedule.block.rowWarps;
    block.columnWarps = schedule.block.columnWarps;
  } else if (schedule.products.empty()) {
    block.rowWarps = kSweepThreads / kWarpThreads;
  }

  // 1. Settle what must be in registers, and what follows from that.
  llvm::SmallVector<View> placed;
  for (const Step *step : steps) {
    if (step->kind == Kind::Place) {
      placed.push_back(step->output);
      double elements = 1;
      for (auto [index, size] :
           llvm::zip(step->output.indices, bufferOf(step->output).sizes)) {
        if (size == kDynamic)
          return Illegal{"loop " + quote(chain, index.terms.front().loop) +
                             " has a dynamic size, and needs a tile",
                         "", chain.root()};
        elements *= double(size);
      }
      if (elements > kMostElements)
        return Illegal{"its tiles are far larger than a block's memory", "",
                       chain.root()};
    }
    if (step->kind == Kind::Product || step->kind == Kind::Softmax ||
        step->kind == Kind::Merge)
      spaceOf(step->output) = Space::Matrix;
    if (step->kind == Kind::Softmax || step->kind == Kind::Normalize ||
        step->kind == Kind::Merge)
      for (const View &state : step->inputs)
        if (isScratch(state) && spaceOf(state) == Space::Shared)
          spaceOf(state) = Space::Rows;
    if (step->kind == Kind::Softmax)
      spaceOf(step->inputs[1]) = Space::RowSums;
  }
  for (const Step *step : steps)
    chooseSpace(*step);
  for (const Step *step : steps) {
    checkRegisters(*step);
    findMultiples(*step);
  }

  // 2. A padded tile would overlap the next one.
  llvm::SmallVector<Tile, 4> levels = phase.parallel;
  for (const Step *step : steps)
    if (step->kind == Kind::Loop)
      levels.push_back(step->tile);
  for (Tile level : levels)
    if (level.size % multiples[level.loop])
      refuse("the tile of loop " + quote(chain, level.loop) +
                 " must be a multiple of " +
                 std::to_string(multiples[level.loop]),
             chain.root());
  if (illegal)
    return illegal;

  // 3. Give each buffer its sizes and its layout.
  for (const Step *step : steps)
    if (isFetch(nest, *step))
      compress(chain, levels, bufferOf(step->output));
  for (const View &view : placed)
    pad(bufferOf(view));
  for (const View &view : placed)
    if (spaceOf(view) == Space::Shared)
      layOutShared(view);
  deferRounding();
  return illegal;
}

std::optional<Illegal> braid::model::layOutForGpu(const Chain &chain,
                                                  const Schedule &schedule,
                                                  Nest &nest) {
  for (Phase &phase : nest.phases)
    if (std::optional<Illegal> illegal =
            PhaseLayout(chain, schedule, nest, phase).run())
      return illegal;
  return std::nullopt;
}
