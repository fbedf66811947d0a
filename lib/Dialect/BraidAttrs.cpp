//===- BraidAttrs.cpp - Schedules and providers ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Braid.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;

/// Keeps the arithmetic on block offsets far from overflow.
constexpr int64_t kLargestTile = int64_t(1) << 40;
/// No vector register file is larger, and code size follows the tile's.
constexpr unsigned kLargestRegisterTileSide = 32;

static ParseResult parseLoopName(AsmParser &parser, StringAttr &name) {
  std::string text;
  if (parser.parseKeywordOrString(&text))
    return failure();
  name = StringAttr::get(parser.getContext(), text);
  return success();
}

static void printLoopName(AsmPrinter &printer, StringAttr name) {
  printer.printKeywordOrString(name);
}

static ParseResult parseLoopNames(AsmParser &parser,
                                  SmallVector<StringAttr> &names) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    return parseLoopName(parser, names.emplace_back());
  });
}

static void printLoopNames(AsmPrinter &printer, ArrayRef<StringAttr> names) {
  printer << '[';
  llvm::interleaveComma(names, printer,
                        [&](StringAttr name) { printLoopName(printer, name); });
  printer << ']';
}

static ParseResult parseTiles(AsmParser &parser, SmallVector<TileAttr> &tiles) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    SMLoc loc = parser.getCurrentLocation();
    StringAttr loop;
    int64_t size = 0;
    if (parseLoopName(parser, loop) || parser.parseEqual() ||
        parser.parseInteger(size))
      return failure();
    tiles.push_back(
        parser.getChecked<TileAttr>(loc, parser.getContext(), loop, size));
    return success(tiles.back() != nullptr);
  });
}

static void printTiles(AsmPrinter &printer, ArrayRef<TileAttr> tiles) {
  printer << '[';
  llvm::interleaveComma(tiles, printer, [&](TileAttr tile) {
    printLoopName(printer, tile.getLoop());
    printer << " = " << tile.getSize();
  });
  printer << ']';
}

static ParseResult parseProducts(AsmParser &parser,
                                 SmallVector<ProductAttr> &products) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    return parser.parseCustomAttributeWithFallback(products.emplace_back());
  });
}

static void printProducts(AsmPrinter &printer, ArrayRef<ProductAttr> products) {
  printer << '[';
  printer.printStrippedAttrOrType(products);
  printer << ']';
}

#include "braid/Dialect/BraidEnums.cpp.inc"
#include "braid/Dialect/BraidInterfaces.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "braid/Dialect/BraidAttrs.cpp.inc"

void BraidDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "braid/Dialect/BraidAttrs.cpp.inc"
      >();
}

LogicalResult TileAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               StringAttr loop, int64_t size) {
  if (size < 1 || size > kLargestTile)
    return emitError() << "the tile of loop '" << loop.getValue()
                       << "' must be from 1 to 2^40, not " << size;
  return success();
}

LogicalResult
CallProviderAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                         StringAttr function) {
  StringRef name = function;
  if (name.empty() || llvm::isDigit(name.front()) ||
      !llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
    return emitError() << function << " is not the name of a C function";
  return success();
}

LogicalResult
VectorProviderAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                           unsigned rows, unsigned vectors) {
  if (std::max(rows, vectors) > kLargestRegisterTileSide)
    return emitError() << "a register tile has at most "
                       << kLargestRegisterTileSide << " rows and vectors";
  return success();
}

FailureOr<Attribute> braid::parseProvider(StringRef name,
                                          MLIRContext *context) {
  auto refuse = [&] { return emitError(UnknownLoc::get(context)); };
  Attribute provider;
  if (name.empty())
    return provider;
  if (name == "vector")
    provider = VectorProviderAttr::get(context, 0, 0);
  else if (name == "linalg")
    provider = LinalgProviderAttr::get(context);
  else if (name == "amx" || name == "wgmma" || name == "mma" || name == "fma")
    provider = parseAttribute(("#braid." + name).str(), context);
  else if (name.consume_front("call:"))
    provider = CallProviderAttr::getChecked(refuse, context,
                                            StringAttr::get(context, name));
  else if (name.starts_with("#"))
    provider = parseAttribute(name, context);
  else
    return refuse()
           << "unknown provider '" << name
           << "'; use vector, amx, linalg, call:FUNCTION or an attribute, "
              "or for a GPU wgmma, mma or fma";
  if (!provider)
    return failure();
  if (!isa<Provider>(provider))
    return refuse() << provider << " is not a micro kernel provider";
  return provider;
}
