//===- AmxProvider.cpp - Products in Intel's tiles ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A tile has up to 16 rows of 16 words. A word of an operand is four bytes or
// two bf16, as it is for the vector provider, so the layouts are the same.
// Tiles 0 to 3 hold two by two sums, 4 and 5 their rows, 6 and 7 their columns.
//
//===----------------------------------------------------------------------===//

#include "../Providers.h"
#include "../Vector/KernelBuilder.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace braid;
using Values = KernelBuilder::Values;

constexpr int64_t kSide = 16, kWordBytes = 4;
constexpr int64_t kFirstRows = 4, kFirstColumns = 6, kTiles = 8;

namespace {
/// The positions of the operands among the cursors.
enum : uint8_t { kA, kB, kC };

class AmxEmitter {
public:
  AmxEmitter(OpBuilder &builder, GemmOp op, const model::Machine &machine)
      : b(builder, op.getLoc(), machine, builder.getF32Type()), op(op),
        maps(op.getIndexingMaps().getAsValueRange<AffineMapAttr>()) {}

  LogicalResult emit();

private:
  /// A run of the sum: `words` at a time, up to `end`.
  struct Pass {
    Value begin, end, words;
    bool accumulates;
  };

  LogicalResult chooseLoops();
  void call(StringRef name, ArrayRef<int64_t> tiles, ValueRange others = {});
  void move(StringRef name, int64_t tile, const Cursor &at, unsigned rowLoop);
  void configure(Value height, Value width, Value words);
  void multiply(ArrayRef<Cursor> at, Value row, Value column, int64_t count,
                const Pass &pass);
  void cover(ArrayRef<Cursor> at, const Pass &pass);

  KernelBuilder b;
  GemmOp op;
  SmallVector<AffineMap> maps;
  std::string instruction;
  unsigned rows = 0, columns = 0, depth = 0;
  SmallVector<unsigned> outerLoops, outerSums;
  SmallVector<Cursor, 3> cursors;
  Values extents;
};
} // namespace

LogicalResult AmxEmitter::chooseLoops() {
  if (!b.machine.amx || !op.getRows() || op.getScale() ||
      !op.getEpilogue().empty())
    return failure();
  rows = *op.getRows();
  columns = op.getLanes();
  unsigned first = maps[0].isFunctionOfDim(columns);
  for (unsigned operand : {first, 1 - first, unsigned(kC)}) {
    if (!KernelBuilder::isAddressable(op->getOperand(operand), maps[operand]))
      return failure();
    cursors.push_back(b.cursorAt(op->getOperand(operand), maps[operand]));
  }
  extents = b.extentsOf(op->getOperands(), maps);
  for (unsigned loop : llvm::seq(maps[kC].getNumDims()))
    if (loop != rows && loop != columns)
      (maps[kC].isFunctionOfDim(loop) ? outerLoops : outerSums).push_back(loop);

  int64_t word = 1;
  if (std::optional<ByteSigns> signs = getByteSigns(op)) {
    instruction = {'t',
                   'd',
                   'p',
                   'b',
                   (*signs)[first] ? 'u' : 's',
                   (*signs)[1 - first] ? 'u' : 's',
                   'd'};
  } else if (getElementTypeOrSelf(op.getLhs()).isBF16() &&
             getElementTypeOrSelf(op.getRhs()).isBF16() &&
             getElementTypeOrSelf(op.getOut()).isF32() && !outerSums.empty() &&
             isConstantIntValue(extents[outerSums.back()], 2) &&
             isOneInteger(cursors[kA].strides[outerSums.back()]) &&
             isOneInteger(cursors[kB].strides[outerSums.back()])) {
    instruction = "tdpbf16ps";
    word = 2;
    outerSums.pop_back();
  }
  if (instruction.empty() || outerSums.empty())
    return failure();
  depth = outerSums.pop_back_val();
  return success(isConstantIntValue(cursors[kA].strides[depth], word) &&
                 isConstantIntValue(cursors[kB].strides[columns], word) &&
                 isOneInteger(cursors[kC].strides[columns]) &&
                 !cursors[kA].movesWith(columns) &&
                 !cursors[kB].movesWith(rows));
}

void AmxEmitter::call(StringRef name, ArrayRef<int64_t> tiles,
                      ValueRange others) {
  Values arguments;
  for (int64_t tile : tiles)
    arguments.push_back(arith::ConstantIntOp::create(b, tile, 8));
  llvm::append_range(arguments, others);
  LLVM::CallIntrinsicOp::create(b, b.getStringAttr("llvm.x86." + name),
                                arguments);
}

void AmxEmitter::move(StringRef name, int64_t tile, const Cursor &at,
                      unsigned rowLoop) {
  Value pitch = b.mul(at.strides[rowLoop],
                      b.index(bitsOf(getElementTypeOrSelf(at.memory)) / 8));
  call(name, tile,
       {b.addressOf(at),
        b.createOrFold<arith::IndexCastOp>(b.getI64Type(), pitch)});
}

/// The record has a palette, then for each of 16 tiles its bytes in a row, in
/// 16 bits, then its rows, in 8.
void AmxEmitter::configure(Value height, Value width, Value words) {
  constexpr int64_t kBytesAt = 16, kRowsAt = 48, kRecordBytes = 64;
  Values bytes(kRecordBytes, b.index(0));
  bytes[0] = b.index(1);
  for (int64_t tile : llvm::seq(kTiles)) {
    bool holdsRows = tile >= kFirstRows && tile < kFirstColumns;
    bytes[kBytesAt + 2 * tile] =
        b.mul(holdsRows ? words : width, b.index(kWordBytes));
    bytes[kRowsAt + tile] = tile < kFirstColumns ? height : words;
  }
  auto scope = memref::AllocaScopeOp::create(b, TypeRange());
  OpBuilder::InsertionGuard guard(b);
  b.createBlock(&scope.getRegion());
  Value record =
      memref::AllocaOp::create(b, MemRefType::get(kRecordBytes, b.getI8Type()));
  for (auto [place, byte] : llvm::enumerate(bytes))
    memref::StoreOp::create(
        b, b.createOrFold<arith::IndexCastOp>(b.getI8Type(), byte), record,
        b.index(place));
  call("ldtilecfg", {}, b.addressOf({record, b.index(0), {}}));
  memref::AllocaScopeReturnOp::create(b, ValueRange());
}

/// Computes `count` by `count` tiles of sums.
void AmxEmitter::multiply(ArrayRef<Cursor> at, Value row, Value column,
                          int64_t count, const Pass &pass) {
  auto corner = [&](const Cursor &cursor, int64_t i, int64_t j) {
    return b.advance(b.advance(cursor, rows, b.add(row, b.index(i * kSide))),
                     columns, b.add(column, b.index(j * kSide)));
  };
  auto forEachSum = [&](function_ref<void(int64_t, int64_t, int64_t)> body) {
    for (int64_t i : llvm::seq(count))
      for (int64_t j : llvm::seq(count))
        body(2 * i + j, i, j);
  };
  forEachSum([&](int64_t tile, int64_t i, int64_t j) {
    if (pass.accumulates)
      move("tileloadd64", tile, corner(at[kC], i, j), rows);
    else
      call("tilezero", tile);
  });
  auto sum = [&](ArrayRef<Cursor> from, const Values &) {
    b.loop(pass.begin, pass.end, kSide, [&](Value step) {
      Cursor left = b.advance(from[kA], depth, step),
             right = b.advance(from[kB], depth, step);
      forEachSum([&](int64_t tile, int64_t i, int64_t j) {
        if (j == 0)
          move("tileloadd64", kFirstRows + i, corner(left, i, 0), rows);
        if (i == 0)
          move("tileloadd64", kFirstColumns + j, corner(right, 0, j), depth);
        call(instruction, {tile, kFirstRows + i, kFirstColumns + j});
      });
    });
  };
  b.forEachPoint(outerSums, extents, at, Values(extents.size()), sum);
  forEachSum([&](int64_t tile, int64_t i, int64_t j) {
    move("tilestored64", tile, corner(at[kC], i, j), rows);
  });
}

/// Whole squares of four tiles come first, and then the edges tile by tile.
void AmxEmitter::cover(ArrayRef<Cursor> at, const Pass &pass) {
  Value zero = b.index(0), side = b.index(kSide), height = extents[rows],
        width = extents[columns];
  auto inSquares = [&](Value size) {
    return b.sub(size, b.rem(size, b.index(2 * kSide)));
  };
  Value top = inSquares(height), left = inSquares(width);
  configure(side, side, pass.words);
  b.loop(zero, left, 2 * kSide, [&](Value column) {
    b.loop(zero, top, 2 * kSide,
           [&](Value row) { multiply(at, row, column, 2, pass); });
  });
  b.loop(zero, width, kSide, [&](Value column) {
    b.loop(b.select(b.atMost(left, column), zero, top), height, kSide,
           [&](Value row) {
             configure(b.min(b.sub(height, row), side),
                       b.min(b.sub(width, column), side), pass.words);
             multiply(at, row, column, 1, pass);
           });
  });
}

LogicalResult AmxEmitter::emit() {
  if (failed(chooseLoops()))
    return failure();
  // A new shape clears all tiles, so the end of the sum is a pass of its own.
  Value rest = b.rem(extents[depth], b.index(kSide)),
        end = b.sub(extents[depth], rest);
  b.forEachPoint(
      outerLoops, extents, cursors, Values(extents.size()),
      [&](ArrayRef<Cursor> at, const Values &) {
        cover(at, {b.index(0), end, b.index(kSide), op.getAccumulate()});
        b.branch(b.atMost(b.index(1), rest),
                 [&] { cover(at, {end, extents[depth], rest, true}); });
      });
  call("tilerelease", {});
  return success();
}

namespace {
/// The figures are those of Intel's optimisation manual, and not measured.
struct AmxKernel : model::ProductKernel {
  static constexpr double kProductCycles = 16, kStoreCycles = 32,
                          kConfigureCycles = 200;

  bool takes(const model::ProductForm &form,
             const model::Machine &machine) const override {
    if (!machine.amx || form.isDot() || !form.schedule.rows ||
        form.stage.reductions.empty() ||
        form.givesVectors(0) == form.givesVectors(1) ||
        form.stage.inputs[form.givesVectors(1)].moves(*form.schedule.rows))
      return false;
    int64_t steps = form.chain.loops[form.stage.reductions.back()].extent;
    return !form.chain.element.isFloat() ||
           (steps > 0 && steps % 2 == 0 && form.chain.element.bits == 32 &&
            llvm::all_of(llvm::seq(2U), [&](unsigned operand) {
              return form.tensorOf(operand).element.kind ==
                         model::Element::Kind::BFloat &&
                     !form.tensorOf(operand).producer;
            }));
  }
  model::OperandLayout layoutOf(const model::ProductForm &form,
                                unsigned operand,
                                const model::Machine &) const override {
    model::Element element = form.tensorOf(operand).element;
    if (!form.givesVectors(operand))
      return {element, form.stage.reductions.back()};
    return {element, form.schedule.lanes, 2 * kSide, element.isFloat()};
  }
  model::BlockPrice price(const model::ProductBlock &block,
                          const model::Machine &) const override {
    auto count = [](int64_t size) {
      return static_cast<double>(llvm::divideCeilSigned(
          size == model::kDynamic ? model::kTypicalRows : size, kSide));
    };
    int64_t words = std::max<int64_t>(
        block.innerDepth * block.elements[0].bytes() / kWordBytes, 1);
    double tiles = count(block.rows) * count(block.columns),
           passes = words % kSide ? 2 : 1;
    double steps =
        count(words) * block.depth / std::max<int64_t>(block.innerDepth, 1);
    double edges = (block.rows % (2 * kSide) ? count(block.columns) : 0) +
                   (block.columns % (2 * kSide) ? count(block.rows) : 0);
    return {tiles * (steps * kProductCycles + passes * kStoreCycles) +
                passes * (1 + edges) * kConfigureCycles,
            {2 * kSide, 2}};
  }
  int64_t chooseSlab(int64_t, int64_t, const model::Machine &) const override {
    return 2 * kSide;
  }
};
} // namespace

std::shared_ptr<const model::ProductKernel> braid::createAmxKernel() {
  return std::make_shared<AmxKernel>();
}

LogicalResult braid::expandToAmx(OpBuilder &builder, Operation *ukernel,
                                 const model::Machine &machine) {
  auto op = dyn_cast<GemmOp>(ukernel);
  return op ? AmxEmitter(builder, op, machine).emit() : failure();
}
