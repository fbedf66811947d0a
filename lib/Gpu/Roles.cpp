//===- Roles.cpp - A chain as one or two matrix products ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Roles.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using namespace braid::model;
using llvm::Error;

/// Positions within a kernel are 32 bits wide.
constexpr double kMostPositions = 1 << 30;
/// The segments that a batch is taken to have, as its size is run-time data.
constexpr int64_t kTypicalSegments = 64;

static Error refuse(const Twine &reason) {
  return llvm::createStringError(reason);
}

ArrayRef<GpuOperand> Roles::getOperands() const {
  static constexpr GpuOperand kAll[] = {kA, kB, kD};
  return ArrayRef(kAll).drop_back(isChain() ? 0 : 1);
}

const LoopGroup &Roles::getParallel(GpuOperand operand) const {
  return operand == kA ? m : operand == kB && isChain() ? l : n;
}

static bool moves(const Access &access, LoopId loop) {
  return llvm::any_of(access.indices,
                      [&](const Index &index) { return index.stepOf(loop); });
}

/// The stages that need the result of `source`, itself included.
static llvm::SmallBitVector findDependents(const Chain &chain, StageId source) {
  llvm::SmallBitVector found(chain.stages.size());
  found.set(source);
  for (auto [id, stage] : llvm::enumerate(chain.stages))
    for (const Access &input : stage.inputs)
      if (std::optional<StageId> producer =
              chain.tensors[input.tensor].producer)
        found[id] = found[id] || found[*producer];
  return found;
}

static bool haveSameLoops(const Chain &chain, const Stage &x, const Stage &y) {
  auto covers = [&](const Stage &outer, const Stage &inner) {
    return llvm::all_of(inner.loops, [&](LoopId loop) {
      return chain.loops[loop].extent == 1 ||
             llvm::is_contained(outer.loops, loop);
    });
  };
  return covers(x, y) && covers(y, x);
}

/// Checks that what follows each product can be computed on its registers.
static Error checkStages(const Roles &roles) {
  const Chain &chain = roles.getChain();
  llvm::SmallBitVector afterFirst = findDependents(chain, roles.first);
  llvm::SmallBitVector afterLast = findDependents(chain, roles.last);
  for (auto [id, stage] : llvm::enumerate(chain.stages)) {
    if (afterFirst[id] &&
        !haveSameLoops(chain, stage,
                       chain.stages[afterLast[id] ? roles.last : roles.first]))
      return refuse("a stage broadcasts the result of a product");
    if (stage.kind == Stage::Kind::Softmax &&
        (afterLast[id] || !afterFirst[id] || id != roles.softmax))
      return refuse("a softmax must stand between two products");
    for (const Access &input : stage.inputs) {
      std::optional<StageId> from = chain.tensors[input.tensor].producer;
      if (from && id != roles.last && afterLast[id] && afterFirst[*from] &&
          !afterLast[*from])
        return refuse(
            "the intermediate is needed again after the second product");
    }
  }
  for (TensorId result : chain.results)
    if (!afterLast[*chain.tensors[result].producer])
      return refuse("the intermediate is needed in memory");
  for (const Loop &loop : chain.loops)
    if (loop.window)
      return refuse("the second product reads a window of the intermediate, "
                    "which registers cannot share");
  return Error::success();
}

/// Finds what the second product reads of the first, and the type of its
/// factors.
static Error findMiddle(Roles &roles, const Access &weights) {
  const Chain &chain = roles.getChain();
  auto typeOf = [&](TensorId id) {
    return getElementTypeOrSelf(roles.analyzed->tensors[id]);
  };
  roles.middle = weights.tensor;
  bool isRounded = typeOf(weights.tensor) == roles.factor;
  if (roles.softmax) {
    // The kernel leaves out the casts of the weights, which only a product of
    // their own type hides.
    auto isLost = [&](Type type) {
      return type.getIntOrFloatBitWidth() < chain.element.bits &&
             type != typeOf(roles.operands[kD]->tensor);
    };
    for (StageId id;
         (id = *chain.tensors[roles.middle].producer) != *roles.softmax;) {
      Block &body = roles.analyzed->stages[id]->getRegion(0).front();
      if (chain.stages[id].kind != Stage::Kind::Pointwise ||
          chain.stages[id].inputs.size() != 1 ||
          !chain.tensors[chain.stages[id].inputs[0].tensor].producer ||
          !llvm::all_of(body.without_terminator(),
                        llvm::IsaPred<arith::ExtFOp, arith::TruncFOp>))
        return refuse("more than a cast stands between the softmax and the "
                      "second product");
      if (llvm::any_of(body, [&](Operation &op) {
            return isLost(op.getOperand(0).getType());
          }))
        return refuse("the softmax's weights are rounded to a type that the "
                      "second product does not have");
      roles.middle = chain.stages[id].inputs[0].tensor;
      isRounded |= typeOf(roles.middle) == roles.factor;
    }
    const Stage &softmax = chain.stages[*roles.softmax];
    roles.middle = softmax.inputs[0].tensor;
    // Rounding the weights is no worse than rounding their weighted sum.
    isRounded |= llvm::all_of(
        chain.results, [&](TensorId id) { return typeOf(id) == roles.factor; });
    if (roles.l.size() > 1 ||
        (roles.l.empty() ? chain.loops[softmax.reductions[0]].extent != 1
                         : roles.l[0] != softmax.reductions[0]))
      return refuse(
          "the second product does not sum over just the softmax's loop");
  }
  if (!isRounded)
    roles.factor = roles.analyzed->computeType;
  return Error::success();
}

static LoopGroup withoutUnitLoops(const Chain &chain, ArrayRef<LoopId> loops) {
  return LoopGroup(llvm::make_filter_range(
      loops, [&](LoopId loop) { return chain.loops[loop].extent != 1; }));
}

/// Calls `visit` with the layout of each operand, in a block that is thrown
/// away.
static void forEachLayout(
    const Roles &roles,
    function_ref<void(GpuOperand, const Array &, const Layout &)> visit) {
  Block scratch;
  DeviceBuilder b(roles.analyzed->op->getLoc(),
                  roles.analyzed->op->getContext());
  b.setInsertionPointToEnd(&scratch);
  for (GpuOperand operand : roles.getOperands()) {
    Array array = Array::of(b, roles.getTensor(operand));
    visit(operand, array, Layout(roles, operand, array));
  }
}

static int64_t getLength(const Chain &chain, LoopId loop) {
  int64_t extent = chain.loops[loop].extent;
  return extent == kDynamic ? std::numeric_limits<int64_t>::max() : extent;
}

/// Makes the loop along which an operand is contiguous the fastest of its role.
static void orderLoops(Roles &roles) {
  // Masks are proved for ranges of the slowest loop.
  if (roles.softmax)
    llvm::sort(roles.m, [&](LoopId x, LoopId y) {
      return std::pair(getLength(roles.getChain(), x), y) >
             std::pair(getLength(roles.getChain(), y), x);
    });
  llvm::SmallPtrSet<LoopGroup *, 4> settled;
  forEachLayout(roles, [&](GpuOperand, const Array &, const Layout &layout) {
    for (LoopGroup *role : {&roles.k, &roles.l, &roles.m, &roles.n}) {
      auto *found = llvm::find_if(
          *role, [&](LoopId loop) { return layout.strides[loop].is(1); });
      if (found != role->end() && settled.insert(role).second)
        std::rotate(found, found + 1, role->end());
    }
  });
}

llvm::Expected<Roles> device::findRoles(const AnalyzedChain &analyzed) {
  const Chain &chain = analyzed.chain;
  SmallVector<StageId> products = chain.products();
  if (products.size() > 2)
    return refuse("a GPU kernel holds at most two products");
  Roles roles;
  roles.analyzed = &analyzed;
  roles.first = products.front();
  roles.last = products.back();
  for (auto [id, stage] : llvm::enumerate(chain.stages))
    if (stage.kind == Stage::Kind::Softmax)
      roles.softmax = id;

  // 1. Tell the operands apart.
  const Stage &first = chain.stages[roles.first],
              &last = chain.stages[roles.last];
  auto isComputed = [&](const Access &access) {
    return chain.tensors[access.tensor].producer.has_value();
  };
  roles.operands = {&first.inputs[0], &first.inputs[1], nullptr};
  roles.k = withoutUnitLoops(chain, first.reductions);
  const Access *weights = nullptr;
  if (roles.isChain()) {
    bool side = isComputed(last.inputs[1]);
    weights = &last.inputs[side];
    roles.operands[kD] = &last.inputs[!side];
    roles.l = withoutUnitLoops(chain, last.reductions);
    if (!isComputed(*weights) ||
        !findDependents(chain,
                        roles.first)[*chain.tensors[weights->tensor].producer])
      return refuse("a GPU kernel holds no two products side by side");
  }
  auto movesAny = [&](GpuOperand operand, ArrayRef<LoopId> loops) {
    return llvm::any_of(loops, [&](LoopId loop) {
      return moves(*roles.operands[operand], loop);
    });
  };
  // A thread holds neighbouring columns, which should be neighbours in the
  // result.
  LoopGroup stored = withoutUnitLoops(chain, chain.stages.back().loops);
  ArrayRef<LoopId> columns = roles.isChain()
                                 ? ArrayRef<LoopId>(roles.l)
                                 : ArrayRef<LoopId>(stored).take_back();
  if (movesAny(kA, columns) && !movesAny(kB, columns))
    std::swap(roles.operands[kA], roles.operands[kB]);
  if (roles.isChain() && movesAny(kA, roles.l))
    return refuse(
        "both operands of the first product move with the second's sum");
  for (GpuOperand operand : roles.getOperands())
    if (isComputed(*roles.operands[operand]))
      return refuse("a product's operands must come from memory");
  if (Error error = checkStages(roles))
    return error;

  // 2. Give each loop of the result its role.
  for (LoopId loop : stored) {
    bool inRows = movesAny(kA, loop),
         inColumns = movesAny(roles.isChain() ? kD : kB, loop);
    if (inRows && !inColumns && !movesAny(kB, loop))
      roles.m.push_back(loop);
    else if (inColumns && !(weights ? moves(*weights, loop) : inRows))
      roles.n.push_back(loop);
    else
      roles.batch.push_back(loop);
  }
  if (!roles.isChain() && (roles.m.empty() || roles.n.empty()) &&
      (roles.m.empty() == roles.n.empty() ||
       llvm::is_contained(roles.batch, stored.back())))
    return refuse(
        "it is no matrix product, as both operands move with its fastest loop");
  for (const LoopGroup *role :
       {&roles.batch, &roles.m, &roles.n, &roles.k, &roles.l}) {
    double positions = 1;
    for (LoopId loop : *role)
      positions *= std::max<int64_t>(chain.loops[loop].extent, 1);
    if (positions > kMostPositions)
      return refuse("a loop is longer than 2^30");
  }

  // 3. Tensor cores take two factors of one 16-bit type.
  roles.factor = getElementTypeOrSelf(roles.getTensor(kA));
  for (GpuOperand operand : roles.getOperands())
    if (getElementTypeOrSelf(roles.getTensor(operand)) != roles.factor)
      roles.factor = analyzed.computeType;
  if (!analyzed.computeType.isF32())
    roles.factor = analyzed.computeType;
  if (weights)
    if (Error error = findMiddle(roles, *weights))
      return error;
  orderLoops(roles);
  return roles;
}

llvm::Expected<Roles> device::findWgmmaRoles(Roles roles) {
  const Chain &chain = roles.getChain();
  if (getStoredBytes(roles.factor) != 2)
    return refuse("wgmma takes f16 or bf16 factors");
  if (roles.m.empty() || roles.n.empty() || roles.k.size() != 1 ||
      (roles.isChain() && roles.l.size() != 1))
    return refuse("wgmma takes matrices, and sums over one loop");

  // Of several loops, all but the contiguous or else the longest join the
  // batch.
  llvm::SmallBitVector contiguous(chain.loops.size());
  forEachLayout(roles, [&](GpuOperand, const Array &, const Layout &layout) {
    if (layout.along)
      contiguous.set(*layout.along);
  });
  for (LoopGroup *role : {&roles.m, &roles.n}) {
    LoopId kept = *llvm::max_element(*role, [&](LoopId x, LoopId y) {
      return std::pair(contiguous.test(x), getLength(chain, x)) <
             std::pair(contiguous.test(y), getLength(chain, y));
    });
    llvm::erase(*role, kept);
    roles.batch.append(std::exchange(*role, {kept}));
  }

  const char *fault = nullptr;
  forEachLayout(roles, [&](GpuOperand operand, const Array &,
                           const Layout &layout) {
    LoopId rows = (layout.transposed ? roles.getSummed(operand)
                                     : roles.getParallel(operand))[0];
    if (roles.operands[operand]->padded)
      fault = "the copy engine is not given padded operands";
    else if (!layout.along || chain.loops[*layout.along].extent == kDynamic ||
             layout.strides[rows].getConstant().value_or(0) <= 0)
      fault = "the copy engine needs contiguous rows of a known length";
    else if (layout.width * 2 < kVectorBytes)
      fault = "the copy engine needs rows that are aligned to 16 bytes";
  });
  if (fault)
    return refuse(fault);
  return roles;
}

Layout::Layout(const Roles &roles, GpuOperand operand, const Array &array) {
  const Chain &chain = roles.getChain();
  const Access &access = *roles.operands[operand];
  start = array.offset;
  strides.assign(chain.loops.size(), start * 0);
  for (auto [index, stride] : llvm::zip_equal(access.indices, array.strides)) {
    start = start + stride * index.offset;
    for (Index::Term term : index.terms)
      if (chain.loops[term.loop].extent != 1)
        strides[term.loop] = strides[term.loop] + stride * term.step;
  }

  auto isContiguous = [&](const LoopGroup &role) {
    return !role.empty() && strides[role.back()].is(1);
  };
  transposed = isContiguous(roles.getParallel(operand)) &&
               !isContiguous(roles.getSummed(operand));
  const LoopGroup &role =
      transposed ? roles.getParallel(operand) : roles.getSummed(operand);
  if (!isContiguous(role) || array.element != roles.factor ||
      llvm::any_of(access.padding, [&](auto padded) {
        return access.indices[padded.first].stepOf(role.back());
      }))
    return;
  along = role.back();

  // A copy must be aligned, and must not straddle the end of a row.
  int64_t extent = chain.loops[*along].extent;
  SmallVector<Int> multiples = {start};
  for (auto [loop, stride] : llvm::enumerate(strides))
    if (loop != *along)
      multiples.push_back(stride);
  for (int64_t wider = 2; wider * getStoredBytes(array.element) <= kVectorBytes;
       wider *= 2) {
    if ((extent != kDynamic && extent % wider) ||
        llvm::any_of(multiples, [&](Int value) {
          return value.getConstant().value_or(0) % wider;
        }))
      break;
    bestWidth = wider;
    if (extent != kDynamic && llvm::all_of(multiples, [&](Int value) {
          return array.isAligned(value, wider);
        }))
      width = wider;
  }
}

GpuProblem device::describeProblem(const Roles &roles, const Chain &sized) {
  const Chain &chain = roles.getChain();
  auto count = [&](const LoopGroup &role) {
    int64_t total = 1;
    for (LoopId loop : role)
      total *= sized.loops[loop].extent;
    return total;
  };
  auto isKnown = [&](const LoopGroup &role) {
    return llvm::none_of(role, [&](LoopId loop) {
      return chain.loops[loop].extent == kDynamic;
    });
  };
  int64_t copies = chain.perSegment ? kTypicalSegments : 1;
  GpuProblem p;
  p.batch = count(roles.batch) * copies;
  p.m = count(roles.m);
  p.n = count(roles.n);
  p.k = count(roles.k);
  p.l = roles.isChain() ? count(roles.l) : 0;
  p.knownK = isKnown(roles.k);
  p.knownL = isKnown(roles.l);
  p.ragged = chain.perSegment && !isKnown(roles.m);
  p.maySplit = !chain.perSegment;
  p.elementBytes = getStoredBytes(roles.factor);
  p.softmax = roles.softmax.has_value();
  p.masked = p.softmax && chain.stages[*roles.softmax].masked;
  forEachLayout(roles, [&](GpuOperand operand, const Array &,
                           const Layout &layout) {
    p.operands[operand] = {
        layout.transposed, layout.bestWidth * p.elementBytes < 4,
        roles.getParallel(operand).size() + roles.getSummed(operand).size() >
            2};
  });

  llvm::SmallBitVector afterLast = findDependents(chain, roles.last);
  for (auto [id, stage] : llvm::enumerate(chain.stages)) {
    if (stage.kind != Stage::Kind::Pointwise)
      continue;
    int64_t loads = llvm::count_if(stage.inputs, [&](const Access &input) {
      return !chain.tensors[input.tensor].producer;
    });
    if (afterLast[id] || !roles.isChain()) {
      p.lastInstructions += stage.instructions + loads;
      continue;
    }
    // Scales and masks mostly fold into the softmax.
    p.middleInstructions +=
        std::max<int64_t>(stage.instructions - (p.masked    ? 6
                                                : p.softmax ? 2
                                                            : 0),
                          0);
    p.middleLoads += loads;
  }
  for (auto [id, tensor] : llvm::enumerate(sized.tensors)) {
    if (tensor.producer && !llvm::is_contained(chain.results, id))
      continue;
    double bytes = tensor.element.bytes() * copies;
    for (int64_t size : tensor.shape)
      bytes *= size;
    p.bytes += bytes;
  }
  return p;
}
