//===- KernelScope.cpp - A chain's loops and stages in a kernel -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelScope.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using namespace braid::model;

void Axis::place(Int index, Point &point) const {
  for (auto [loop, coordinate] :
       llvm::zip_equal(loops, delinearize(index, extents)))
    point[loop] = coordinate;
}

Int Axis::contains(Int index, int64_t tile) const {
  std::optional<int64_t> known = extent.getConstant();
  return known && *known % tile == 0 ? extent.equals(extent) : index < extent;
}

KernelScope::KernelScope(DeviceBuilder &b, const Roles &roles, ValueRange given)
    : b(b), roles(roles), work(b) {
  for (Value extent : given)
    extents.push_back(b.of(extent));
  for (auto [tensor, value] :
       llvm::zip_equal(roles.getChain().tensors, roles.analyzed->tensors))
    arrays.push_back(tensor.producer ? nullptr : &work.read(value));
}

void KernelScope::addResults() {
  const Chain &chain = roles.getChain();
  for (auto [id, result] :
       llvm::zip_equal(chain.results, roles.analyzed->op->getResults())) {
    auto sizes =
        llvm::map_to_vector(chain.stages[*chain.tensors[id].producer].loops,
                            [&](LoopId loop) { return extents[loop]; });
    results.push_back(
        &work.write(cast<RankedTensorType>(result.getType()), sizes, result));
  }
}

Int KernelScope::count(const LoopGroup &role) const {
  Int total = b.wide(1);
  for (LoopId loop : role)
    total = total * extents[loop];
  return total;
}

WorkOp KernelScope::enter(Int items, LaunchAttr launch) {
  WorkOp op = work.create(items, launch);
  for (auto [axis, role] : {std::pair(&batch, &roles.batch),
                            {&m, &roles.m},
                            {&n, &roles.n},
                            {&k, &roles.k},
                            {&l, &roles.l}}) {
    axis->loops = *role;
    axis->extent = b.small(1);
    for (LoopId loop : *role) {
      axis->extents.push_back(extents[loop].narrow());
      axis->extent = axis->extent * axis->extents.back();
    }
  }
  origin.assign(extents.size(), b.small(0));
  return op;
}

/// The offset of `run` in `array`, and its step.
static std::pair<Int, Int> locate(const Array &array, ArrayRef<Index> indices,
                                  const Run &run) {
  Int at = array.offset, step = at * 0;
  for (auto [index, stride] : llvm::zip_equal(indices, array.strides)) {
    at = at + stride * index.offset;
    for (Index::Term term : index.terms)
      at = at + run.point[term.loop] * (stride * term.step);
    if (run.count > 1)
      step = step + stride * index.stepOf(run.axis->loops.back());
  }
  return {at, step};
}

std::pair<Int, Int> KernelScope::locateResult(size_t number,
                                              const Run &run) const {
  const Chain &chain = roles.getChain();
  const Stage &stage =
      chain.stages[*chain.tensors[chain.results[number]].producer];
  return locate(*results[number], llvm::map_to_vector(stage.loops, Index::of),
                run);
}

Values KernelScope::read(const Access &access, const Run &run, Known &known) {
  const Array *array = arrays[access.tensor];
  if (!array)
    return evaluate(access.tensor, run, known);
  auto [at, step] = locate(*array, access.indices, run);
  return array->read(b, at, step, run.count);
}

Values KernelScope::evaluate(TensorId tensor, const Run &run, Known &known) {
  if (auto found = known.find(tensor); found != known.end())
    return found->second;
  StageId id = *roles.getChain().tensors[tensor].producer;
  SmallVector<Values> inputs;
  for (const Access &access : roles.getChain().stages[id].inputs)
    inputs.push_back(read(access, run, known));

  Values elements;
  for (int64_t i = 0; i < run.count; ++i) {
    auto point =
        llvm::map_to_vector(roles.analyzed->iterators[id], [&](LoopId loop) {
          return i && loop == run.axis->loops.back() ? run.point[loop] + i
                                                     : run.point[loop];
        });
    Values arguments = llvm::map_to_vector(
        inputs, [&](const Values &input) { return input[i]; });
    elements.push_back(
        evaluateBody(b, roles.analyzed->stages[id], arguments, point,
                     [&](Operation *op, IRMapping &mapping) {
                       auto found = bypassed.find(op);
                       return found == bypassed.end()
                                  ? Value()
                                  : mapping.lookupOrDefault(
                                        op->getOperand(found->second));
                     })
            .front());
  }
  return known[tensor] = elements;
}
