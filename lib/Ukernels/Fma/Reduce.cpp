//===- Reduce.cpp - Reductions on a GPU -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A team of threads takes each element of the output: as many as there are to
// spare. Its members are neighbours if the inputs run along the reduction, and
// else neighbouring threads take neighbouring outputs.
//
//===----------------------------------------------------------------------===//

#include "Fma.h"

#include "braid/Analysis/Stages.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using model::kWarpThreads;

namespace {
class Reduction {
public:
  Reduction(DeviceBuilder &b, ReduceOp op)
      : b(b), op(op), body(op.getRegion().front()), threads(countThreads(op)) {}
  LogicalResult expand();

private:
  Values readStarts(const Point &output);
  Values fold(const Point &output, const Sweep &terms, Int member, int64_t team,
              Values values);
  Value combine(unsigned result, Value x, Value y);
  Value combineTeam(unsigned result, Value value, int64_t distance,
                    int64_t team);
  void write(const Point &output, const Values &values, Int condition);

  DeviceBuilder &b;
  ReduceOp op;
  Block &body;
  int64_t threads;
  SmallVector<Operand, 0> inputs, outs;
  SmallVector<std::optional<Operand>, 0> starts;
};
} // namespace

Values Reduction::readStarts(const Point &output) {
  Values values = op.getStarts();
  for (auto [value, block] : llvm::zip_equal(values, starts))
    if (block)
      value = block->read(b, output, 0, 1)[0];
  return values;
}

Values Reduction::fold(const Point &output, const Sweep &terms, Int member,
                       int64_t team, Values values) {
  return terms.share(
      member, team, std::move(values), [&](const Point &term, Values carried) {
        Point point = output;
        point.append(term);
        unsigned loop = output.size() + terms.loop;
        auto runs = llvm::map_to_vector(inputs, [&](const Operand &input) {
          return input.read(b, point, loop, terms.length);
        });
        for (int64_t i = 0; i < terms.length; ++i) {
          Values arguments;
          for (auto [dim, coordinate] : llvm::enumerate(point))
            arguments.push_back((coordinate + (dim == loop ? i : 0)).wide());
          for (const Values &run : runs)
            arguments.push_back(run[i]);
          carried = evaluate(b, body, join({arguments, carried}))[0];
        }
        return carried;
      });
}

Value Reduction::combine(unsigned result, Value x, Value y) {
  Operation *copy = b.clone(*getCombiner(body, result));
  copy->setOperands({x, y});
  return copy->getResult(0);
}

/// The members of a team are `distance` threads apart.
Value Reduction::combineTeam(unsigned result, Value value, int64_t distance,
                             int64_t team) {
  for (; team > 1 && distance < kWarpThreads; distance *= 2, team /= 2)
    value = combine(result, value, b.shuffle(value, distance));
  if (team == 1)
    return value;
  auto slot = [&](Int thread) {
    return b.shared(thread * kVectorBytes +
                    op->getAttrOfType<IntegerAttr>(kExchangeName).getInt());
  };
  b.store(slot(b.thread()), value);
  b.syncBlock();
  Int first = b.thread() & ~((team - 1) * distance);
  value = b.load(slot(first), value.getType())[0];
  for (int64_t other = 1; other < team; ++other)
    value = combine(result, value,
                    b.load(slot(first + other * distance), value.getType())[0]);
  b.syncBlock();
  return value;
}

void Reduction::write(const Point &output, const Values &values,
                      Int condition) {
  for (auto [out, value] : llvm::zip_equal(outs, values))
    out.write(b, output, 0, value, condition);
}

LogicalResult Reduction::expand() {
  AffineMap identity = b.getMultiDimIdentityMap(op.getRank());
  auto add = [&](SmallVectorImpl<Operand> &list, Value block, AffineMap map) {
    std::optional<Operand> operand = Operand::of(b, block, map);
    if (operand)
      list.push_back(*operand);
    return operand.has_value();
  };
  for (auto [block, map] :
       llvm::zip_equal(op.getInputs(),
                       op.getIndexingMaps().getAsValueRange<AffineMapAttr>()))
    if (!add(inputs, block, map))
      return failure();
  for (auto [start, out] : llvm::zip_equal(op.getStarts(), op.getOuts())) {
    bool isBlock = isa<MemRefType>(start.getType());
    starts.push_back(isBlock ? Operand::of(b, start, identity) : std::nullopt);
    if (!add(outs, out, identity) || isBlock != starts.back().has_value())
      return failure();
  }
  if (!canEvaluate(b, body))
    return failure();

  // 1. Size the teams.
  Sweep outputs(b, outs[0].array.sizes, 1);
  Point lengths = llvm::map_to_vector(op.getSizes(),
                                      [&](Value size) { return b.of(size); });
  unsigned last = op.getRank() + Sweep(b, lengths, 1).loop;
  bool isContiguous =
      !lengths.empty() && llvm::any_of(inputs, [&](const Operand &input) {
        return input.array.strides[last].is(1);
      });
  Sweep terms(b, lengths,
              isContiguous ? getLongestRun(join({op.getInputs(), op.getOuts()}))
                           : 1);
  int64_t team = 1;
  if (op.getLanes().value_or(0) >= op.getRank() && op.getLanes() &&
      op->hasAttr(kExchangeName) && llvm::isPowerOf2_64(threads) &&
      threads * kVectorBytes <= model::kExchangeBytes &&
      llvm::all_of(llvm::seq(op.getOuts().size()), [&](unsigned result) {
        return getCombiner(body, result) &&
               getStoredBytes(outs[result].array.element) <= kVectorBytes;
      }))
    while (2 * team <=
               threads / std::max<int64_t>(
                             outputs.runs.getConstant().value_or(threads), 1) &&
           team < terms.runs.getConstant().value_or(threads))
      team *= 2;
  if (team == 1) {
    outputs.share(
        b.thread(), threads, {}, [&](const Point &output, const Values &) {
          write(output, fold(output, terms, b.small(0), 1, readStarts(output)),
                b.truth(true));
          return Values();
        });
    return success();
  }

  // 2. Each member folds its share, and the first adds the start.
  int64_t teams = threads / team;
  Int member = isContiguous ? b.thread() % team : b.thread() / teams,
      number = isContiguous ? b.thread() / team : b.thread() % teams;
  auto [output, exists] = outputs.locate(number);
  exists =
      exists & (outputs.runs.is(teams) ? b.truth(true) : number < outputs.runs);
  Values values = llvm::map_to_vector(
      llvm::seq(outs.size()), [&](unsigned result) -> Value {
        return arith::ConstantOp::create(
            b, *arith::getNeutralElement(getCombiner(body, result)));
      });
  values = b.choose(
      exists,
      [&, &output = output] {
        return fold(output, terms, member, team, values);
      },
      [&] { return values; });
  for (auto [result, value] : llvm::enumerate(values))
    value = combineTeam(result, value, isContiguous ? 1 : teams, team);
  b.when(exists & !member, [&, &output = output] {
    for (auto [result, start] : llvm::enumerate(readStarts(output)))
      values[result] = combine(result, start, values[result]);
    write(output, values, b.truth(true));
  });
  return success();
}

LogicalResult device::expandReduce(DeviceBuilder &b, ReduceOp op) {
  return Reduction(b, op).expand();
}
