//===- Blocks.h - Where a work item stands in loops and buffers -*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_TILING_BLOCKS_H
#define BRAID_LIB_TRANSFORMS_TILING_BLOCKS_H

#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Analysis/IndexMath.h"
#include "braid/Analysis/Masks.h"

namespace braid {

struct Span {
  mlir::Value offset, size;
};

/// The shape of a buffer's memory, or of one of its slabs.
llvm::SmallVector<int64_t, 4> shapeOf(const model::Buffer &buffer);

/// The current block of each loop, and the memrefs that views refer to.
class Blocks {
public:
  /// What the open levels leave of a loop.
  struct Level {
    Span span;
    /// The last level's tile, or 0 if there is none.
    int64_t tile = 0;
  };
  using Levels = llvm::SmallVector<std::optional<Level>>;

  Blocks(IndexBuilder &b, const model::Chain &chain, const model::Nest &nest,
         llvm::ArrayRef<mlir::Value> extents)
      : levels(chain.loops.size()), b(b), chain(chain), nest(nest),
        extents(extents), buffers(nest.buffers.size()) {}

  Span spanOf(model::LoopId loop);
  Span spanOf(const model::Index &index);
  llvm::SmallVector<Span> spansOf(const model::View &view);
  /// The first and last index of each of `loops`.
  llvm::SmallVector<IndexBounds> boundsOf(llvm::ArrayRef<model::LoopId> loops);
  /// The part of `span` that lies in `[0, size)`.
  Span clip(Span span, mlir::Value size);
  /// Narrows `tile.loop` to the tile that starts `offset` into its block.
  void enter(model::Tile tile, mlir::Value offset);

  /// The run-time size of a dimension of `tensor`.
  mlir::Value sizeOf(model::TensorId tensor, unsigned dim);
  /// The sizes that `buffer` needs at this point, built before `work`.
  llvm::SmallVector<mlir::Value> dynamicSizes(const model::Buffer &buffer,
                                              mlir::Operation *work);

  void bind(model::BufferId id, mlir::Value memref) {
    buffers[id].memref = memref;
  }
  /// All of an operand.
  mlir::Value whole(model::BufferId id) const { return buffers[id].memref; }
  /// Makes a scratch buffer hold the current block.
  void moveToBlock(model::BufferId id);
  /// The memref for `spans`, in the tensor's coordinates, of a buffer.
  mlir::Value slice(model::BufferId id, llvm::ArrayRef<Span> spans);
  mlir::Value slice(const model::View &view) {
    return slice(view.buffer, spansOf(view));
  }

  /// Saved and restored around a loop's body.
  Levels levels;

private:
  struct Binding {
    mlir::Value memref;
    /// The coordinates of its first element; empty if they are zero.
    llvm::SmallVector<mlir::Value> origin;
  };

  IndexBuilder &b;
  const model::Chain &chain;
  const model::Nest &nest;
  llvm::ArrayRef<mlir::Value> extents;
  llvm::SmallVector<Binding, 0> buffers;
};

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_TILING_BLOCKS_H
