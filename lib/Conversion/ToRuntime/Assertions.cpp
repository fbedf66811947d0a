//===- Assertions.cpp - Assertions as the call's status -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "RuntimeBuilder.h"

#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDLOWERASSERTIONS
#include "braid/Conversion/Passes.h.inc"

std::string locateMessage(Operation *op, StringRef text) {
  auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  if (!place)
    return text.str();
  return llvm::formatv("{0}:{1}:{2}: {3}",
                       llvm::sys::path::filename(place.getFilename()),
                       place.getLine(), place.getColumn(), text);
}

/// Moves `builder` to where the condition of the assertion `op` is false, and
/// returns its `text` with its location.
static Value beginFailure(RuntimeBuilder &builder, Operation *op,
                          StringRef text) {
  std::string message = locateMessage(op, text);
  builder.moveTo(op);
  auto branch =
      scf::IfOp::create(builder, op->getOperand(0), /*withElseRegion=*/true);
  builder.setInsertionPointToStart(branch.elseBlock());
  return builder.getString(message);
}

static void lowerAssert(RuntimeBuilder &builder, AssertOp op) {
  SmallVector<Value> arguments = {beginFailure(builder, op, op.getMessage())};
  llvm::append_range(arguments, op.getValues());
  arguments.resize(1 + AssertOp::kMostValues, builder.getInteger(0));
  builder.call("braidRtFailWith", nullptr, arguments);
  op.erase();
}

static void lowerAssert(RuntimeBuilder &builder, cf::AssertOp op) {
  Value message = beginFailure(builder, op, op.getMsg());
  // The sizes that were compared say more than the message alone.
  auto comparison = op.getArg().getDefiningOp<arith::CmpIOp>();
  bool showsSizes = comparison && comparison.getLhs().getType().isIndex();
  Value flag = builder.getInteger(showsSizes);
  builder.call("braidRtFail", nullptr,
               {message, flag, showsSizes ? comparison.getLhs() : flag,
                showsSizes ? comparison.getRhs() : flag});
  op.erase();
}

namespace {
struct LowerAssertions : impl::BraidLowerAssertionsBase<LowerAssertions> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    RuntimeBuilder builder(module);
    module.walk([&](cf::AssertOp op) { lowerAssert(builder, op); });
    module.walk([&](AssertOp op) { lowerAssert(builder, op); });
    for (StringRef name : {"braidRtFail", "braidRtFailWith"})
      if (auto fail = builder.symbols.lookup<LLVM::LLVMFuncOp>(name))
        fail.setPassthroughAttr(builder.getStrArrayAttr({"noreturn", "cold"}));
  }
};
} // namespace
} // namespace braid
