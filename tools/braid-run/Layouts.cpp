//===- Layouts.cpp - Seeded offsets and lengths ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layouts.h"

#include "braid/Analysis/Sizes.h"
#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Ragged.h"

#include <cmath>

using namespace mlir;
using namespace braid;

namespace {

enum class Table : uint8_t { Offsets, Starts, Lengths, Pages };

/// What the users of one vector ask of it.
struct Demand {
  Table table;
  int64_t limit;
};

class LayoutFinder {
public:
  LayoutFinder(func::FuncOp function, MutableArrayRef<Array> inputs)
      : function(function), inputs(inputs) {}

  llvm::MapVector<Array *, Demand> run();

private:
  Array *getInput(Value value);
  int64_t getSize(Value tensor, unsigned dim);
  void demand(Value vector, Table table, int64_t limit);
  void visit(FromPagesOp op);
  void visit(FromPaddedOp op);
  void visit(FromFlatOp op);

  func::FuncOp function;
  MutableArrayRef<Array> inputs;
  llvm::MapVector<Array *, Demand> demands;
};

} // namespace

Array *LayoutFinder::getInput(Value value) {
  auto argument = dyn_cast_if_present<BlockArgument>(value);
  if (!argument || argument.getOwner() != &function.front() ||
      inputs.size() != function.getNumArguments())
    return nullptr;
  return &inputs[argument.getArgNumber()];
}

/// A size that is computed counts as zero, which no layout can exceed.
int64_t LayoutFinder::getSize(Value tensor, unsigned dim) {
  Size size = traceSize(tensor, dim);
  if (Array *input = getInput(size.tensor))
    return input->getShape()[size.dim];
  return size.known ? getConstantIntValue(size.known).value_or(0) : 0;
}

void LayoutFinder::demand(Value vector, Table table, int64_t limit) {
  if (Array *input = getInput(vector)) {
    Demand &known = demands.insert({input, {table, limit}}).first->second;
    known.limit = std::min(known.limit, limit);
  }
}

void LayoutFinder::visit(FromPagesOp op) {
  int64_t pages = getSize(op.getValues(), 0),
          entries = getSize(op.getTable(), !op.getStarts());
  if (op.getStarts()) {
    entries /= std::max<int64_t>(getSize(op.getStarts(), 0), 1);
    demand(op.getStarts(), Table::Starts, entries);
  }
  demand(op.getTable(), Table::Pages, std::max<int64_t>(pages - 1, 0));
  demand(op.getLengths(), Table::Lengths,
         pages ? entries * getSize(op.getValues(), 1) : 0);
}

void LayoutFinder::visit(FromPaddedOp op) {
  RankedTensorType type = getSegmentType(op);
  for (int64_t dim : llvm::seq(type.getRank()))
    if (type.isDynamicDim(dim) &&
        type.getDynamicDimIndex(dim) < op.getLengths().size())
      demand(op.getLengths()[type.getDynamicDimIndex(dim)], Table::Lengths,
             getSize(op.getValues(), dim + 1));
}

void LayoutFinder::visit(FromFlatOp op) {
  int64_t share = getSize(op.getValues(), 0) /
                  std::max<int64_t>(getSize(op.getLengths().front(), 0), 1);
  for (int64_t size : getSegmentType(op).getShape())
    share /= std::max<int64_t>(size, 1);
  double side = std::pow(static_cast<double>(share),
                         1 / static_cast<double>(op.getLengths().size()));
  for (Value lengths : op.getLengths())
    demand(lengths, Table::Lengths, static_cast<int64_t>(side));
}

llvm::MapVector<Array *, Demand> LayoutFinder::run() {
  function.walk([&](Operation *op) {
    if (auto cut = dyn_cast<FromOffsetsOp>(op)) {
      demand(cut.getOffsets(), Table::Offsets, getSize(cut.getValues(), 0));
    } else if (auto spans = dyn_cast<FromSpansOp>(op)) {
      int64_t slot = getSize(spans.getValues(), 0) /
                     std::max<int64_t>(getSize(spans.getStarts(), 0), 1);
      demand(spans.getStarts(), Table::Starts, slot);
      demand(spans.getLengths(), Table::Lengths, slot);
    } else if (auto paged = dyn_cast<FromPagesOp>(op)) {
      visit(paged);
    } else if (auto padded = dyn_cast<FromPaddedOp>(op)) {
      visit(padded);
    } else if (auto flat = dyn_cast<FromFlatOp>(op)) {
      visit(flat);
    }
  });
  return demands;
}

void braid::drawLayouts(func::FuncOp function, MutableArrayRef<Array> inputs,
                        uint64_t seed) {
  Random random(seed);
  for (auto [input, demand] : LayoutFinder(function, inputs).run()) {
    std::vector<int64_t> values(input->size());
    for (auto [i, value] : llvm::enumerate(values))
      value = static_cast<int64_t>(demand.table == Table::Starts
                                       ? i * demand.limit
                                       : random.next() % (demand.limit + 1));
    if (demand.table == Table::Offsets && !values.empty()) {
      llvm::sort(values);
      values.back() = demand.limit;
      values.front() = 0;
    }
    for (auto [i, value] : llvm::enumerate(values))
      input->setInteger(static_cast<int64_t>(i), value);
  }
}
