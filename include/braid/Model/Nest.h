//===- Nest.h - A schedule applied to a chain -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The nest is the tree of loops and block operations that a schedule implies.
// The tiler emits this tree and the cost model prices it, so the two cannot
// disagree. Attention with `parallel = [b = 1, m = 64]` and `nest = [l = 128]`
// on its second product becomes, in each work item:
//
//   fill max, sum, acc;  copy q -> packed
//   for l step 128:
//     product s = scale(k packed);  softmax s, max, sum, decay
//     product acc = acc decay + v s
//   normalize acc by sum;  copy acc -> result
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_NEST_H
#define BRAID_MODEL_NEST_H

#include "braid/Model/Machine.h"
#include "braid/Model/Schedule.h"

#include <variant>

namespace braid::model {

/// A product that uses each element of an operand no more often than this
/// waits for memory.
constexpr int64_t kFewUses = 4;

/// A shared cache also serves the cores that a call does not use.
constexpr int64_t kLeastSharers = 4;

using BufferId = unsigned;

/// Where a GPU keeps a scratch buffer.
struct Residence {
  enum class Space : uint8_t {
    Shared,
    /// Spread over the registers of the warps: all of a matrix, a value for
    /// each of its rows, or each lane's share of a sum along them.
    Matrix,
    Rows,
    RowSums,
  };
  Space space = Space::Shared;
  /// Whether a product multiplies it.
  bool isFactor = false;
  /// In shared memory, the bytes from row to row, or else those of a swizzled
  /// panel's rows; and how many rows there is room for.
  int64_t pitch = 0, swizzle = 0, rows = 0;
  /// If it is fetched from memory: the tiles in its ring, which of each `steps`
  /// elements it takes, and whether both blocks of a cluster want the same.
  int64_t ring = 0;
  llvm::SmallVector<int64_t, 4> steps = {};
  bool multicast = false;

  bool inRegisters() const { return space != Space::Shared; }
};

struct Buffer {
  enum class Kind {
    /// An operand or result of the chain.
    External,
    /// Written by one phase and read by a later one.
    Temporary,
    /// One for each worker. It holds the block that `dims` span where its
    /// `Place` step stands.
    Scratch,
  };
  Kind kind = Kind::Scratch;
  /// The tensor whose values it holds; unset for softmax statistics.
  std::optional<TensorId> tensor;
  /// What each dimension spans, unless it is external.
  llvm::SmallVector<Index, 4> dims;
  /// Allocated sizes, row-major; may be kDynamic.
  llvm::SmallVector<int64_t, 4> sizes;
  /// Gives it a further, leading dimension, in neither `dims` nor `sizes`, with
  /// one slab for each tile of this loop.
  std::optional<Tile> slabs;
  Element element = {};
  Residence residence = {};
  /// The slabs that scratch has room for. A temporary spans the whole loop.
  int64_t scratchSlabs = 0;
  /// A dimension whose steps are stored two by two: it is half as long as
  /// `sizes` says, and a further, last one holds the two.
  std::optional<unsigned> paired = std::nullopt;
};

/// The part of a buffer that `indices`, one for each dimension, span in the
/// current block.
struct View {
  BufferId buffer = 0;
  llvm::SmallVector<Index, 4> indices;

  bool operator==(const View &other) const {
    return buffer == other.buffer && indices == other.indices;
  }
};

struct Step {
  enum class Kind {
    /// Runs `body` for each `tile`.
    Loop,
    /// Moves the scratch buffer `output` to the current block. Costs nothing.
    Place,
    /// Sets `output` to zero, or to the lowest finite float.
    FillZero,
    FillLowest,
    /// Copies and converts `inputs[0]`; dimension i of `output` is dimension
    /// `permutation[i]` of it. Clips the block where it is `padded`.
    Copy,
    /// Writes the `filler` to what `output` spans outside its tensor, where it
    /// is `padded`; its dimension i is dimension `permutation[i]` of the
    /// tensor.
    ClearPadding,
    /// Writes zeros from the end of the block to that of the buffer `output`,
    /// in the dimensions `padded`. A GPU multiplies whole buffers.
    ClearTail,
    /// Except in the first iteration of the loop around it, moves the rows that
    /// `output` shares with the previous block to its front, and takes them out
    /// of the window loop `tile.loop` for the steps that follow. `tile.size`
    /// counts them.
    Slide,
    /// `output = start + sum of inputs[0] * inputs[1]`. The start is zero, or
    /// if it `accumulates` the old output, times `inputs[2]` if there is one.
    /// `body` may hold a map, which is applied before the sums are stored.
    Product,
    /// Evaluates a pointwise stage. It has a view for each of its inputs.
    Map,
    /// Evaluates a reduction stage in the same way, with vectors along `lanes`.
    Reduce,
    /// Turns the scores in `output` into unnormalised weights, and updates
    /// `inputs`: maximum, sum, and the decay of what was summed before.
    Softmax,
    /// `output *= inputs[0]`.
    Rescale,
    /// `output /= inputs[0]`, the sum of the softmax `stage`. Leaves the
    /// reciprocal in `inputs[1]`.
    Normalize,
    /// Adds the partial result `inputs[0]` to `output`. With a softmax,
    /// `inputs[1..4]` are its maximum and sum, then the running ones.
    Merge,
  };
  Kind kind = Kind::Loop;
  StageId stage = 0;
  llvm::SmallVector<View, 2> inputs = {};
  View output = {};
  llvm::SmallVector<int64_t, 4> permutation = {};
  /// The dimensions of the tensor that the block may overhang.
  llvm::SmallVector<unsigned, 2> padded = {};
  unsigned filler = 0;
  /// Who computes a product; the chain owns it.
  const ProductKernel *kernel = nullptr;
  bool accumulates = false;
  /// How many of the loops around a product cut its sum or lie inside those
  /// that do. Unless 0, it starts the sums itself in their first block, and
  /// keeps its epilogue for the last.
  unsigned ownLevels = 0;
  /// Whether a loop over nothing still runs once, so that the sums start.
  bool atLeastOnce = false;
  std::optional<LoopId> lanes = std::nullopt;
  /// The outputs for the stage's `siblings`.
  llvm::SmallVector<BufferId, 1> siblings = {};

  Tile tile = {0, 0};
  /// How many rows a slide moves by.
  int64_t shift = 0;
  std::vector<Step> body = {};
  /// The map, if any, that a product evaluates in place of reading the input
  /// which that would write.
  std::vector<Step> decoding = {};
  /// A loop's iteration is skipped if the mask empties this softmax's block.
  std::optional<StageId> skipIfMasked = std::nullopt;
  /// The input of a product whose blocks follow each other in memory, so that
  /// the next can be fetched while this one is multiplied.
  std::optional<unsigned> streamed = std::nullopt;
  /// Whether that input gives the rows of the register tiles. Each tile then
  /// fetches the rows of a later one.
  bool streamsRows = false;
  /// On a GPU: who multiplies; whether a copy takes all columns of its buffer;
  /// and whether a map leaves the rounding of its result to the copy after it.
  Engine engine = Engine::Fma;
  bool takesTail = false, roundsLater = false;
};

/// The block of threads that runs an item on a GPU.
struct ThreadBlock {
  int64_t rowWarps = 1, columnWarps = 1;
  /// Whether a warp of its own has the copy engine fetch all operands.
  bool hasProducer = false;
  int64_t threads = 0, sharedBytes = 0;
  /// The buffers through which each warp hands results to the copy engine.
  int64_t staging = 0;
  /// The blocks that fit a multiprocessor.
  int64_t resident = 1;
  /// The parallel level along which neighbouring items lie.
  std::optional<size_t> neighbours = std::nullopt;
};

/// Independent work items, one for each combination of the parallel tiles; the
/// last one varies fastest. Phases run one after another.
struct Phase {
  llvm::SmallVector<Tile, 4> parallel;
  std::vector<Step> steps;
  /// Whether it only rearranges a constant, and so may run once.
  bool constant = false;
  ThreadBlock block = {};
};

struct Nest {
  std::vector<Buffer> buffers;
  std::vector<Phase> phases;
};

/// Why a schedule cannot be carried out.
struct Illegal {
  std::string message;
  /// What to do about it, to be shown at `stage`.
  std::string advice;
  StageId stage = 0;
};

std::variant<Nest, Illegal>
buildNest(const Chain &chain, const Schedule &schedule, const Machine &machine);

} // namespace braid::model

#endif // BRAID_MODEL_NEST_H
