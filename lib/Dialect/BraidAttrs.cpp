//===- BraidAttrs.cpp - Schedules and providers ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Braid.h"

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
