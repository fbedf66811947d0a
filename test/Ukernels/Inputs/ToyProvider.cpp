//===- ToyProvider.cpp - A provider from outside Braid --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "llvm/Config/llvm-config.h"

using namespace mlir;

namespace {

/// `#toy.contract` turns plain products into `linalg.contract`.
struct ContractAttr
    : Attribute::AttrBase<ContractAttr, Attribute, AttributeStorage,
                          braid::Provider::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ContractAttr)
  using Base::Base;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR asks for this name.
  static constexpr StringLiteral name = "toy.contract";

  LogicalResult expand(OpBuilder &builder, Operation *ukernel,
                       const braid::model::Machine &) const {
    auto gemm = dyn_cast<braid::GemmOp>(ukernel);
    if (!gemm || gemm.getScale() || !gemm.getEpilogue().empty() ||
        !llvm::all_of(
            gemm.getIndexingMaps().getAsValueRange<AffineMapAttr>(),
            [](AffineMap map) { return map.isProjectedPermutation(); }))
      return failure();
    ImplicitLocOpBuilder b(gemm.getLoc(), builder);
    Value out = gemm.getOut();
    if (!gemm.getAccumulate()) {
      Value zero = arith::ConstantOp::create(
          b, b.getZeroAttr(getElementTypeOrSelf(out)));
      linalg::FillOp::create(b, zero, out);
    }
    linalg::ContractOp::create(b, ValueRange{gemm.getLhs(), gemm.getRhs()},
                               ValueRange{out}, gemm.getIndexingMaps());
    return success();
  }
};

struct ToyDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ToyDialect)
  static StringRef getDialectNamespace() { return "toy"; }

  explicit ToyDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<ToyDialect>()) {
    addAttributes<ContractAttr>();
  }
  Attribute parseAttribute(DialectAsmParser &parser, Type) const override {
    return parser.parseKeyword("contract") ? Attribute()
                                           : ContractAttr::get(getContext());
  }
  void printAttribute(Attribute, DialectAsmPrinter &printer) const override {
    printer << "contract";
  }
};

} // namespace

static void registerToy(DialectRegistry *registry) {
  registry->insert<ToyDialect>();
  // A pass cannot load the dialect that its option names.
  registry->addExtension(+[](MLIRContext *context, braid::BraidDialect *) {
    context->loadDialect<ToyDialect>();
  });
}

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Toy", LLVM_VERSION_STRING, registerToy};
}
