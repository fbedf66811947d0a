//===- ToyProvider.cpp - A provider from outside Braid --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Braid.h"
#include "braid/Model/ProductKernel.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "llvm/Config/llvm-config.h"

using namespace mlir;
namespace model = braid::model;

/// Turns a plain product into `linalg.contract`.
static LogicalResult buildContract(OpBuilder &builder, Operation *ukernel) {
  auto gemm = dyn_cast<braid::GemmOp>(ukernel);
  if (!gemm || gemm.getScale() || !gemm.getEpilogue().empty() ||
      !llvm::all_of(gemm.getIndexingMaps().getAsValueRange<AffineMapAttr>(),
                    [](AffineMap map) { return map.isProjectedPermutation(); }))
    return failure();
  ImplicitLocOpBuilder b(gemm.getLoc(), builder);
  Value out = gemm.getOut();
  if (!gemm.getAccumulate()) {
    Value zero =
        arith::ConstantOp::create(b, b.getZeroAttr(getElementTypeOrSelf(out)));
    linalg::FillOp::create(b, zero, out);
  }
  linalg::ContractOp::create(b, ValueRange{gemm.getLhs(), gemm.getRhs()},
                             ValueRange{out}, gemm.getIndexingMaps());
  return success();
}

namespace {

/// What a provider tells the planner. This one wants its second operand in
/// slabs of 24 columns, and is slow on blocks of more than `deepest` steps.
struct SlabKernel : model::ProductKernel {
  static constexpr int64_t kSlab = 24;
  explicit SlabKernel(int64_t deepest) : deepest(deepest) {}

  bool takes(const model::ProductForm &form,
             const model::Machine &) const override {
    return !form.givesVectors(0) && form.givesVectors(1);
  }
  model::OperandLayout layoutOf(const model::ProductForm &form,
                                unsigned operand,
                                const model::Machine &) const override {
    return {form.chain.element, form.schedule.lanes, operand == 1 ? kSlab : 0};
  }
  model::BlockPrice price(const model::ProductBlock &block,
                          const model::Machine &) const override {
    constexpr double kCallCycles = 200;
    double cycles =
        double(block.rows * block.columns * block.depth) / block.lanes;
    return {kCallCycles + cycles * (block.depth > deepest ? 4 : 1),
            {4, std::max<int64_t>(kSlab / block.lanes, 1)}};
  }

  int64_t deepest;
};

template <typename Self>
struct ToyAttr : Attribute::AttrBase<Self, Attribute, AttributeStorage,
                                     braid::Provider::Trait> {
  using Attribute::AttrBase<Self, Attribute, AttributeStorage,
                            braid::Provider::Trait>::AttrBase;
  LogicalResult expand(OpBuilder &builder, Operation *ukernel,
                       const model::Machine &) const {
    return buildContract(builder, ukernel);
  }
};

// NOLINTBEGIN(readability-identifier-naming): MLIR asks for `name`.

/// `#toy.contract` only expands, and so is planned as the default provider is.
struct ContractAttr : ToyAttr<ContractAttr> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ContractAttr)
  using ToyAttr::ToyAttr;
  static constexpr StringLiteral name = "toy.contract";
};

/// `#toy.deep` and `#toy.shallow` differ in nothing but their cost.
struct DeepAttr : ToyAttr<DeepAttr> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(DeepAttr)
  using ToyAttr::ToyAttr;
  static constexpr StringLiteral name = "toy.deep";
  std::shared_ptr<const model::ProductKernel> getKernel() const {
    return std::make_shared<SlabKernel>(1024);
  }
};

struct ShallowAttr : ToyAttr<ShallowAttr> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ShallowAttr)
  using ToyAttr::ToyAttr;
  static constexpr StringLiteral name = "toy.shallow";
  std::shared_ptr<const model::ProductKernel> getKernel() const {
    return std::make_shared<SlabKernel>(32);
  }
};

// NOLINTEND(readability-identifier-naming)

struct ToyDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ToyDialect)
  static StringRef getDialectNamespace() { return "toy"; }

  explicit ToyDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<ToyDialect>()) {
    addAttributes<ContractAttr, DeepAttr, ShallowAttr>();
  }
  Attribute parseAttribute(DialectAsmParser &parser, Type) const override {
    if (succeeded(parser.parseOptionalKeyword("deep")))
      return DeepAttr::get(getContext());
    if (succeeded(parser.parseOptionalKeyword("shallow")))
      return ShallowAttr::get(getContext());
    return parser.parseKeyword("contract") ? Attribute()
                                           : ContractAttr::get(getContext());
  }
  void printAttribute(Attribute attr,
                      DialectAsmPrinter &printer) const override {
    printer << attr.getAbstractAttribute().getName().split('.').second;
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
