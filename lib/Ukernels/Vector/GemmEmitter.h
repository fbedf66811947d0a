//===- GemmEmitter.h - Register-tiled products ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_UKERNELS_VECTOR_GEMMEMITTER_H
#define BRAID_LIB_UKERNELS_VECTOR_GEMMEMITTER_H

// A register tile is rows by columns of vector accumulators. If the lanes run
// along a loop of the output, a column is a vector of results and each step is
// an outer product. If they run along the sum, each accumulator is one dot
// product, whose lanes are added up at the end.

#include "KernelBuilder.h"

#include "braid/Ukernels/RegisterTile.h"

#include "llvm/Support/SaveAndRestore.h"

namespace braid {

class GemmEmitter {
public:
  GemmEmitter(KernelBuilder &b, GemmOp op, VectorProviderAttr options,
              MapOp decoding);

  mlir::LogicalResult emit();

private:
  using Value = mlir::Value;
  using ValueRange = mlir::ValueRange;
  using Values = KernelBuilder::Values;

  /// The positions of the operands among the cursors.
  enum : uint8_t { kLhs, kRhs, kOut, kOthers };

  /// One register tile: where it starts, and its shape.
  struct Tile {
    llvm::SmallVector<Cursor, 4> cursors;
    Values indices;
    int64_t rows = 1;
    Panel columns;
    /// The lane at which the last vector starts, if it was moved back over its
    /// neighbour so as to need no mask.
    Value lastOffset = {};
    /// The lanes of the last vector's register, if that is a shorter one.
    int64_t lastWidth = 0;
    /// See `model::Strip`.
    int64_t fold = 1;
    /// The lines of the next block that each step of the sum fetches, from the
    /// last of the cursors.
    double linesAhead = 0;
    /// The cache that takes them.
    unsigned levelAhead = 2;
    /// Or, for the next strip, that cursor's place in the sum: this tile's
    /// steps follow `stepsBefore` others, and `stepsPerLine` of them move it by
    /// one. Few tiles must each fetch several lines of a step.
    Value stepsBefore = {};
    int64_t stepsPerLine = 0, linesAtOnce = 1;
    /// Whether it fetches the scalars and the results of the next tile, a
    /// little before each run of steps.
    bool fetchesScalars = false, fetchesResults = false;
  };

  /// Straight-line code for some steps of a sum.
  class Steps;

  // Gemm.cpp covers the block with tiles, and starts and ends each.
  void followMemory();
  void describeBlock(llvm::ArrayRef<Cursor> cursors);
  std::optional<unsigned> joinPairs(llvm::MutableArrayRef<Cursor> cursors);
  void joinRows(llvm::ArrayRef<Cursor> cursors);
  void findWindow(llvm::ArrayRef<Cursor> cursors);
  void coverWithOuterProducts(const Tile &block);
  void coverWithDotProducts(const Tile &block);
  void emitStrip(const Tile &block, const model::OuterProducts &known,
                 const Panel &panel, int64_t fold);
  void coverRows(const Tile &strip, int64_t tallest,
                 llvm::ArrayRef<int64_t> shorter);
  Values emitTile(Tile tile, Values first);
  Value startOf(const Tile &tile, int64_t row, int64_t column);
  void finish(const Tile &tile, int64_t row, int64_t column, Value result);
  Tile moved(Tile tile, unsigned loop, Value steps);
  Value offsetOf(const Tile &tile, int64_t column);
  /// Has the builder make vectors of the length of `column`, for a while.
  llvm::SaveAndRestore<int64_t> enterColumn(const Tile &tile, int64_t column);
  void fitLastVector(Tile &strip, const model::OuterProducts &known);
  Cursor cell(const Tile &tile, unsigned operand, int64_t row, int64_t column);
  /// The element, or for outer products the vector, of an operand at a cell.
  Value loadCell(const Tile &tile, unsigned operand, int64_t row,
                 int64_t column);

  // GemmSum.cpp emits the loops of a tile's sum. `first` holds the vectors of
  // the first step if they are loaded already, and is then loaded anew.
  Values sum(const Tile &tile, llvm::ArrayRef<unsigned> loops, Values sums,
             Values &first);
  Values sumDotProducts(const Tile &tile, ValueRange sums);
  Values sumOuterProducts(const Tile &tile, Values sums, Values &first);
  Values sumGroups(const Tile &tile, Value end, int64_t group, Values sums,
                   Values &first);
  int64_t chooseGroup(const Tile &tile) const;
  bool rotatesVectors() const;
  Values loadFirstVectors(const Tile &tile, int64_t group);
  Values startStrip(const Tile &strip);

  // GemmMatrices.cpp takes two rows and two steps at a time, with Arm's i8mm.
  bool multipliesMatrices(const Tile &tile) const;
  Values sumMatrices(const Tile &tile, Value end, Values sums);

  // GemmDecoding.cpp computes the vectors of an operand from its codes.
  mlir::LogicalResult addCodes(llvm::SmallVectorImpl<Cursor> &cursors);
  Value decode(const Tile &tile, int64_t step, int64_t row, int64_t column,
               Value mask);
  void fetchCodes(const Tile &tile, int64_t steps);

  // GemmPrefetch.cpp asks for what later tiles and blocks need.
  void lookAhead(Tile &tile);
  bool fetchesRowsOf(const Tile &tile, unsigned operand);
  void fetchResults(const Tile &tile, Value firstRow, int64_t rows);
  void fetchForRun(const Tile &tile, Value step, int64_t run);
  void lookAtNextStrip(Tile &tile);
  void lookAtNextRows(Tile &tile, Cursor ahead);
  bool fitsNearestCache(const Cursor &at) const;
  void lookAtNextColumns(Tile &tile, Cursor ahead);
  void lookAheadInOnePass(Tile &tile, Cursor ahead);
  void setAhead(Tile &tile, Cursor ahead, Value pace, double elements);
  void fetchAhead(const Tile &tile, int64_t steps);

  KernelBuilder &b;
  GemmOp op;
  /// Its inputs' cursors follow those of `op`, and it gives `decoded`.
  MapOp decoding;
  std::optional<unsigned> decoded;
  /// Set if the elements are words of bytes.
  std::optional<ByteSigns> signs;
  llvm::SmallVector<mlir::AffineMap> maps;
  mlir::Type element;
  unsigned laneLoop;
  bool isDot;
  /// If the tiles walk a matrix in the order of memory, how far they fetch
  /// ahead.
  std::optional<int64_t> bytesAhead;
  std::optional<unsigned> rowLoop, columnLoop;
  /// The loops of the output that no tile spans, and those of the sum.
  llvm::SmallVector<unsigned> outerLoops, reductions;
  Values extents;
  /// The block as the cost model sees it.
  model::OuterProducts shape;
  /// The operand that gives the vectors of plain outer products, in which the
  /// other gives a scalar for each row.
  std::optional<unsigned> vectorOperand;
  /// The operand whose vectors the rows of a tile share, as a window slides.
  std::optional<unsigned> windowOperand;
};

} // namespace braid

#endif // BRAID_LIB_UKERNELS_VECTOR_GEMMEMITTER_H
