//===- Map.cpp - Pointwise functions and copies on a GPU ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// If any block is a fragment, each thread computes the elements that it holds
// of that. Otherwise the threads take runs of the output in turn.
//
//===----------------------------------------------------------------------===//

#include "Fma.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

namespace {
/// Gives an element of the output for each list of indices and input elements.
using Compute = function_ref<Values(ArrayRef<Values>)>;

class Pointwise {
public:
  Pointwise(DeviceBuilder &b, Compute compute) : b(b), compute(compute) {}
  /// The last of `blocks` is the output.
  LogicalResult expand(Operation *op, ValueRange blocks,
                       ArrayRef<AffineMap> maps);

private:
  /// One of the two is set.
  struct Block {
    std::optional<Operand> memory;
    std::optional<Fragment> fragment;
    Values held = {};
  };

  void expandInMemory(Operation *op);
  LogicalResult expandOnFragment(const Fragment &leader, AffineMap map);
  Values computeRun(const Point &point, unsigned loop, int64_t count,
                    function_ref<Values(const Block &)> read);

  DeviceBuilder &b;
  Compute compute;
  SmallVector<Block, 0> inputs;
  Block out;
  Point sizes;
};
} // namespace

Values Pointwise::computeRun(const Point &point, unsigned loop, int64_t count,
                             function_ref<Values(const Block &)> read) {
  SmallVector<Values> arguments(count);
  for (auto [i, own] : llvm::enumerate(arguments))
    for (auto [dim, coordinate] : llvm::enumerate(point))
      own.push_back((coordinate + int64_t(dim == loop ? i : 0)).wide());
  for (const Block &input : inputs)
    for (auto [own, element] : llvm::zip_equal(arguments, read(input)))
      own.push_back(element);
  return compute(arguments);
}

void Pointwise::expandInMemory(Operation *op) {
  int64_t threads = countThreads(op),
          longest = getLongestRun(op->getOperands());
  // Shorter runs keep more threads busy.
  while (longest > 1 &&
         Sweep(b, sizes, longest).runs.getConstant().value_or(threads) <=
             threads / 2)
    longest /= 2;
  Sweep sweep(b, sizes, longest);
  sweep.share(b.thread(), threads, {}, [&](const Point &point, const Values &) {
    Values results =
        computeRun(point, sweep.loop, sweep.length, [&](const Block &input) {
          return input.memory->read(b, point, sweep.loop, sweep.length);
        });
    for (Value &result : results)
      result = b.convert(result, out.memory->array.element);
    out.memory->write(b, point, sweep.loop, results, b.truth(true));
    return Values();
  });
}

LogicalResult Pointwise::expandOnFragment(const Fragment &leader,
                                          AffineMap map) {
  // 1. Find the loop of each of the leader's dimensions.
  SmallVector<std::optional<unsigned>> loops;
  for (AffineExpr subscript : map.getResults()) {
    auto dim = dyn_cast<AffineDimExpr>(subscript);
    loops.push_back(dim ? std::optional(dim.getPosition()) : std::nullopt);
  }
  for (auto [loop, size] : llvm::enumerate(sizes))
    if (!size.is(1) && !llvm::is_contained(loops, loop))
      return failure();
  if (leader.isMatrix() && !loops.back())
    return failure();
  unsigned along = leader.isMatrix() ? *loops.back() : 0;
  int64_t count = leader.isMatrix() ? 2 : 1;
  bool isPaired = count == 2 && leader.offsets.back().isMultipleOf(2) &&
                  leader.sizes.back().isMultipleOf(2);
  bool keepsRest =
      out.fragment && llvm::any_of(out.fragment->offsets,
                                   [](Int first) { return !first.is(0); });
  for (Block &input : inputs)
    input.held = input.fragment ? input.fragment->load() : Values();
  Values results = keepsRest ? out.fragment->load() : Values(leader.size());
  bool takesColumnsOnly =
      leader.isMatrix() &&
      llvm::all_of(llvm::seq(leader.shape.size() - 1), [&](size_t dim) {
        return leader.sizes[dim].is(leader.shape[dim]);
      });
  // Comparing with constants takes no instruction for the column.
  auto hasColumn = [&](int64_t j) {
    auto [base, own] = leader.columnOf(j).splitConstant();
    Int first = leader.offsets.back(), end = first + leader.sizes.back();
    return (first - base <= own) & (end - base > own);
  };

  // 2. Take neighbouring columns together. Elements beyond the block are
  // computed too, from the last ones in memory.
  for (int64_t j = 0; j < leader.ownColumns; j += count) {
    for (int64_t i = 0; i < leader.ownRows; ++i) {
      Int row = leader.rowOf(i);
      Point own = leader.locateRow(i / 2, row);
      if (leader.isMatrix())
        own.push_back(leader.columnOf(j));
      // Returns a point whose `width` elements can be read, and whether they
      // are those from `next` on.
      Point point(sizes.size(), b.small(0));
      auto clamp = [&](int64_t next, int64_t width) {
        Point safe = point;
        Int inside = leader.hasRow(i / 2, row);
        for (auto [dim, loop] : llvm::enumerate(loops)) {
          if (!loop)
            continue;
          bool isColumn = leader.isMatrix() && dim + 1 == loops.size();
          Int &at = safe[*loop] = point[*loop] + (isColumn ? next : 0);
          if (leader.shape[dim] == 1 || leader.sizes[dim].is(leader.shape[dim]))
            continue;
          inside = inside & at.within(leader.sizes[dim]);
          at = at.min(leader.sizes[dim] - (isColumn ? width : 1));
          at = leader.offsets[dim].is(0) ? at : at.max(0);
        }
        return std::pair(safe, inside);
      };
      for (auto [loop, coordinate, first] :
           llvm::zip_equal(loops, own, leader.offsets))
        if (loop)
          point[*loop] = coordinate - first;

      int64_t width = isPaired ? count : 1;
      Values computed =
          computeRun(point, along, count, [&](const Block &input) {
            Values elements;
            for (int64_t next = 0; next < count;
                 next += input.memory ? width : 1) {
              if (input.memory)
                elements.append(input.memory->read(b, clamp(next, width).first,
                                                   along, width));
              else
                elements.push_back(input.held[input.fragment->at(i, j + next)]);
            }
            return elements;
          });

      if (out.fragment) {
        for (auto [next, value] : llvm::enumerate(computed)) {
          Value &result = results[leader.at(i, j + next)];
          result = keepsRest
                       ? b.select(takesColumnsOnly ? hasColumn(j + next)
                                                   : clamp(next, 1).second,
                                  b.convert(value, leader.element), result)
                       : value;
        }
        continue;
      }
      Type element = out.memory->array.element;
      if (count == 2 && isa<Float16Type, BFloat16Type>(element)) {
        Value both = b.pair(computed[0], computed[1], element);
        computed = {b.element(both, 0), b.element(both, 1)};
      }
      for (Value &value : computed)
        value = b.convert(value, element);
      // Of the threads that hold a row, the first writes it.
      Int isFirst = leader.isMatrix() ? b.truth(true) : !leader.columnOf(0);
      for (int64_t next = 0; next < count; next += width) {
        Point at = point;
        if (next)
          at[along] = at[along] + next;
        out.memory->write(b, at, along, ArrayRef(computed).slice(next, width),
                          clamp(next, width).second & isFirst);
      }
    }
  }
  if (out.fragment)
    out.fragment->store(results);
  return success();
}

LogicalResult Pointwise::expand(Operation *op, ValueRange blocks,
                                ArrayRef<AffineMap> maps) {
  std::optional<Fragment> leader;
  AffineMap leaderMap;
  for (auto [block, map] : llvm::zip_equal(blocks, maps)) {
    inputs.push_back({Operand::of(b, block, map), Fragment::of(b, block)});
    const std::optional<Fragment> &own = inputs.back().fragment;
    if ((!own && !inputs.back().memory) ||
        (own && leader && !own->linesUpWith(*leader)))
      return failure();
    if (own && (!leader || own->isMatrix() || !leader->isMatrix()))
      std::tie(leader, leaderMap) = std::pair(own, map);
  }
  out = inputs.pop_back_val();
  sizes = out.fragment ? out.fragment->sizes : out.memory->array.sizes;
  if (!leader) {
    expandInMemory(op);
    return success();
  }
  if (out.fragment && out.fragment->isMatrix() != leader->isMatrix())
    return failure();
  return expandOnFragment(*leader, leaderMap);
}

LogicalResult device::expandMap(DeviceBuilder &b, MapOp op) {
  Block &body = op.getRegion().front();
  SmallVector<AffineMap> maps(
      op.getIndexingMaps().getAsValueRange<AffineMapAttr>());
  maps.push_back(b.getMultiDimIdentityMap(op.getOut().getType().getRank()));
  auto compute = [&](ArrayRef<Values> arguments) {
    return join(evaluate(b, body, arguments));
  };
  return success(
      canEvaluate(b, body) &&
      succeeded(Pointwise(b, compute).expand(op, op->getOperands(), maps)));
}

LogicalResult device::expandPack(DeviceBuilder &b, PackOp op) {
  auto compute = [](ArrayRef<Values> arguments) {
    return llvm::map_to_vector(arguments,
                               [](const Values &own) { return own.back(); });
  };
  size_t rank = op.getPermutation().size();
  AffineMap toSource = AffineMap::getMultiDimMapWithTargets(
      rank,
      llvm::to_vector_of<unsigned>(
          invertPermutationVector(op.getPermutation())),
      b.getContext());
  return Pointwise(b, compute)
      .expand(op, op->getOperands(),
              {toSource, b.getMultiDimIdentityMap(rank)});
}
