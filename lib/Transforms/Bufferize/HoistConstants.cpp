//===- HoistConstants.cpp - Running constant work once --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The result of a `constant` work op moves to a global that the module's
// initialiser fills. This happens on tensors, so that bufferisation knows that
// the global may not be overwritten.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "braid/Dialect/Braid.h"
#include "braid/Runtime/Runtime.h"
#include "braid/Target/Gpu.h"
#include "braid/Transforms/Bufferize/Passes.h"
#include "braid/Transforms/Bufferize/Recipes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDHOISTCONSTANTS
#include "braid/Transforms/Bufferize/Passes.h.inc"

/// The operands of `op` and the values that its regions capture.
static SetVector<Value> getInputs(Operation *op) {
  SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

/// Whether `op` is work that stores nothing but copies of its inputs.
static bool onlyCopies(Operation *op) {
  return !op->walk([&](MemoryEffectOpInterface inner) {
              auto pack = dyn_cast<PackOp>(*inner);
              bool isOnce = inner == op || isMemoryEffectFree(inner) ||
                            (pack && op->getNumResults() == 1);
              return isOnce ? WalkResult::advance() : WalkResult::interrupt();
            }).wasInterrupted();
}

/// Whether two values are computed alike from the same values.
static bool areEqual(Value a, Value b) {
  auto x = dyn_cast<OpResult>(a), y = dyn_cast<OpResult>(b);
  if (a == b || !x || !y)
    return a == b;
  DenseMap<Value, Value> paired;
  return x.getResultNumber() == y.getResultNumber() &&
         isMemoryEffectFree(x.getOwner()) &&
         OperationEquivalence::isEquivalentTo(
             x.getOwner(), y.getOwner(),
             [&](Value lhs, Value rhs) {
               auto own = paired.find(lhs);
               return success(own != paired.end() ? own->second == rhs
                                                  : areEqual(lhs, rhs));
             },
             [&](Value lhs, Value rhs) { paired[lhs] = rhs; },
             OperationEquivalence::IgnoreLocations);
}

/// Moves `op` before `branch`, with what it needs from there. Stops at an op
/// that might be unsafe to run where the branch is not taken.
static bool moveOut(Operation *op, scf::IfOp branch) {
  for (Value input : getInputs(op)) {
    Operation *source = input.getDefiningOp();
    if (branch->isAncestor(input.getParentBlock()->getParentOp()) &&
        !(source && isPure(source) && moveOut(source, branch)))
      return false;
  }
  op->moveBefore(branch);
  return true;
}

/// The plans that a chain has for different sizes stand in the branches of
/// `branch`. Has them share one packed copy of each constant, outside it.
static void packOutside(scf::IfOp branch) {
  SmallVector<WorkOp> packs, moved;
  branch.walk([&](WorkOp work) {
    if (work.getConstant() && work->getNumResults() == 1 && onlyCopies(work))
      packs.push_back(work);
  });
  for (WorkOp work : packs) {
    auto *equal = llvm::find_if(moved, [&](WorkOp other) {
      return areEqual(work->getResult(0), other->getResult(0));
    });
    if (equal != moved.end())
      IRRewriter(work).replaceOp(work, *equal);
    else if (moveOut(work, branch))
      moved.push_back(work);
  }
}

namespace {
class Hoister {
public:
  Hoister(ModuleOp module, RecipeBook &recipes)
      : module(module), symbols(module), recipes(recipes) {}
  void hoistFrom(func::FuncOp function);

private:
  void cloneIntoInitializer(Operation *op);
  void moveToGlobal(OpResult result);

  ModuleOp module;
  SymbolTable symbols;
  RecipeBook &recipes;
  func::FuncOp initializer;
  IRMapping clones;
  unsigned numGlobals = 0;
};
} // namespace

void Hoister::cloneIntoInitializer(Operation *op) {
  if (!initializer) {
    OpBuilder builder(module.getContext());
    initializer = func::FuncOp::create(module.getLoc(), kInitializerName,
                                       builder.getFunctionType({}, {}));
    initializer.setPrivate();
    symbols.insert(initializer);
    builder.setInsertionPointToEnd(initializer.addEntryBlock());
    func::ReturnOp::create(builder, module.getLoc());
  }
  if (clones.contains(op))
    return;
  for (Value input : getInputs(op))
    cloneIntoInitializer(input.getDefiningOp());
  OpBuilder::atBlockTerminator(&initializer.front()).clone(*op, clones);
}

void Hoister::moveToGlobal(OpResult result) {
  Location loc = result.getLoc();
  auto tensor = cast<RankedTensorType>(result.getType());
  auto type = MemRefType::get(tensor.getShape(), tensor.getElementType());
  OpBuilder builder(module.getContext());
  auto global = memref::GlobalOp::create(
      builder, loc, "braid.constant." + std::to_string(numGlobals++),
      builder.getStringAttr("private"), type, builder.getUnitAttr(),
      /*constant=*/false, builder.getI64IntegerAttr(runtime::kAlignment));
  symbols.insert(global, module.begin());
  auto getGlobal = [&] {
    return memref::GetGlobalOp::create(builder, loc, type, global.getName());
  };

  // Another program may be reading a shared global while this one fills it, so
  // a partial result must not pass through it.
  bool isShared =
      !getGpu(module) && recipes.add(global.getName(), clones.lookup(result));
  builder.setInsertionPointToStart(&initializer.front());
  Value destination = getGlobal();
  builder.setInsertionPointAfterValue(clones.lookup(result));
  bufferization::MaterializeInDestinationOp::create(
      builder, loc, Type(), clones.lookup(result), destination,
      /*restrict=*/!isShared || onlyCopies(result.getOwner()),
      /*writable=*/true);

  builder.setInsertionPoint(result.getOwner());
  result.replaceAllUsesWith(bufferization::ToTensorOp::create(
      builder, loc, tensor, getGlobal(), /*restrict=*/true));
}

void Hoister::hoistFrom(func::FuncOp function) {
  if (!getGpu(module))
    llvm::for_each(llvm::to_vector(function.front().getOps<scf::IfOp>()),
                   packOutside);
  SetVector<Operation *> constants;
  SmallVector<Operation *> checks;
  for (Operation &op : function.front()) {
    if (!llvm::all_of(getInputs(&op), [&](Value input) {
          return constants.contains(input.getDefiningOp());
        }))
      continue;
    if (isa<cf::AssertOp>(op))
      checks.push_back(&op);
    else if (op.getNumResults() && isMemoryEffectFree(&op))
      constants.insert(&op);
  }

  // Going backwards, only the results that the function still needs are kept.
  clones.clear();
  for (Operation *op : llvm::reverse(constants)) {
    auto work = dyn_cast<WorkOp>(op);
    if (work && work.getConstant() && !op->use_empty() &&
        llvm::all_of(op->getResultTypes(), [](Type type) {
          return cast<ShapedType>(type).hasStaticShape();
        })) {
      // The initialiser runs before the function, and so before its checks.
      for (Operation *check : std::exchange(checks, {}))
        if (check->isBeforeInBlock(op))
          cloneIntoInitializer(check);
      cloneIntoInitializer(op);
      for (OpResult result : op->getResults())
        if (!result.use_empty())
          moveToGlobal(result);
    }
    if (op->use_empty())
      op->erase();
  }
}

namespace {
struct HoistConstants : impl::BraidHoistConstantsBase<HoistConstants> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module.lookupSymbol(kInitializerName))
      return;
    RecipeBook recipes(module);
    Hoister hoister(module, recipes);
    for (func::FuncOp function : llvm::to_vector(module.getOps<func::FuncOp>()))
      if (!function.isExternal())
        hoister.hoistFrom(function);
    recipes.write();
  }
};
} // namespace
} // namespace braid
