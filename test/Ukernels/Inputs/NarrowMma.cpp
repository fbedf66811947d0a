//===- NarrowMma.cpp - A GPU's provider from outside Braid ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Gpu/Product.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "llvm/Config/llvm-config.h"

using namespace mlir;
using namespace braid::device;

/// Operands come in blocks of sixteen, and an instruction takes eight terms of
/// eight columns.
constexpr int64_t kBlock = 16, kHalf = 8;

/// Adds the product of two registers and one to four `sums`.
static void accumulate(DeviceBuilder &b, MutableArrayRef<Value> sums,
                       Values lhs, Values rhs) {
  for (Value &word : llvm::concat<Value>(lhs, rhs))
    word = LLVM::BitcastOp::create(b, VectorType::get(2, b.getF16Type()), word);
  Type type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(sums.size(), b.getF32Type()));
  Value result = NVVM::MmaOp::create(
      b, type, lhs, rhs, sums, {kBlock, kHalf, kHalf}, std::nullopt,
      std::nullopt, std::array{NVVM::MMATypes::f16, NVVM::MMATypes::f16},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  llvm::copy(b.unpack(result), sums.begin());
}

static Values multiply(const Product &product, const Point &taps,
                       Values values) {
  const Fragment &sums = product.sums;
  for (int64_t term = 0; term < product.terms(); term += kBlock)
    for (int64_t block = 0; block < sums.ownRows / 2; ++block) {
      Values left = product.loadLeft(taps, block, term);
      for (int64_t column = 0; column < 4 * sums.ownColumns; column += kBlock) {
        Values right = product.loadRight(taps, column, term);
        for (int64_t n : {0, 1})
          for (int64_t k : {0, 1})
            accumulate(product.b,
                       {&values[sums.at(2 * block, column / 4 + 2 * n)], 4},
                       {left[2 * k], left[2 * k + 1]}, {right[2 * n + k]});
      }
    }
  return values;
}

namespace {

/// `#narrow.mma` multiplies f16 with `mma.sync.m16n8k8`, and declines the rest.
struct MmaAttr : Attribute::AttrBase<MmaAttr, Attribute, AttributeStorage,
                                     braid::Provider::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(MmaAttr)
  using Base::Base;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR asks for `name`.
  static constexpr StringLiteral name = "narrow.mma";

  std::optional<braid::model::Engine> getEngine() const {
    return braid::model::Engine::Mma;
  }
  LogicalResult expand(OpBuilder &builder, Operation *ukernel,
                       const braid::model::Machine &) const {
    DeviceBuilder b(ukernel->getLoc(), builder);
    std::optional<Product> product = Product::of(b, ukernel);
    if (!product || !product->fitsTensorCores() ||
        !product->left.element.isF16())
      return failure();
    product->sums.store(product->forEachTap(
        product->start(), [&](const Point &taps, Values values) {
          return multiply(*product, taps, std::move(values));
        }));
    return success();
  }
};

struct NarrowDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(NarrowDialect)
  static StringRef getDialectNamespace() { return "narrow"; }

  explicit NarrowDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<NarrowDialect>()) {
    addAttributes<MmaAttr>();
  }
  Attribute parseAttribute(DialectAsmParser &parser, Type) const override {
    return parser.parseKeyword("mma") ? Attribute()
                                      : MmaAttr::get(getContext());
  }
  void printAttribute(Attribute, DialectAsmPrinter &printer) const override {
    printer << "mma";
  }
};

} // namespace

static void registerNarrow(DialectRegistry *registry) {
  registry->insert<NarrowDialect>();
  // A pass cannot load the dialect that its option names.
  registry->addExtension(+[](MLIRContext *context, braid::BraidDialect *) {
    context->loadDialect<NarrowDialect>();
  });
}

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Narrow", LLVM_VERSION_STRING,
          registerNarrow};
}
