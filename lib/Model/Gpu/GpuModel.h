//===- GpuModel.h - The parts of the model of a GPU -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A GPU runs the same nest as a CPU. An item is a block of threads, a product's
// sums are a matrix in its registers, and the factors lie in shared memory:
//
//   columns   the loop that the schedule names as `lanes`. It moves one
//   operand. rows      the other loops of the result, as one, in row-major
//   order. Those
//             that move the columns' operand too must have tiles of one.
//   depth     the summed loop that tensor cores step through.
//   taps      the other summed loops, such as a convolution's window.
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_MODEL_GPU_GPUMODEL_H
#define BRAID_LIB_MODEL_GPU_GPUMODEL_H

#include "../Core/Block.h"
#include "braid/Model/Solver.h"

namespace braid::model {

/// Whether `loop` can be the columns of `product`.
bool canBeColumns(const Chain &chain, const Stage &product, LoopId loop);
/// The innermost summed loop that subscripts both operands on its own.
std::optional<LoopId> findDepth(const Chain &chain, const Stage &product);
/// The 16-bit type in which tensor cores may take both factors.
std::optional<Element> findHalfType(const Chain &chain, const Stage &product);
/// Who multiplies `product` under a schedule that names `wanted`.
Engine getEngine(const Chain &chain, const Stage &product, Engine wanted);
/// Whether `tensor` is computed from a product of the chain.
bool followsProduct(const Chain &chain, TensorId tensor);
/// Whether `loop` is a subscript of its own of `access`.
bool isPlainIn(const Access &access, LoopId loop);

/// Calls `visit` on each step in order, on a loop before its body.
template <typename Steps, typename Visit>
void forEachStep(Steps &steps, const Visit &visit) {
  for (auto &step : steps) {
    visit(step);
    forEachStep(step.body, visit);
  }
}

/// Whether `step` copies an operand from memory to shared memory.
inline bool isFetch(const Nest &nest, const Step &step) {
  const Buffer &to = nest.buffers[step.output.buffer];
  return step.kind == Step::Kind::Copy && to.kind == Buffer::Kind::Scratch &&
         !to.residence.inRegisters() &&
         nest.buffers[step.inputs[0].buffer].kind != Buffer::Kind::Scratch;
}
/// Whether the source of that copy runs along the rows of its tile.
inline bool readsAlongRows(const Step &copy) {
  return copy.permutation.empty() ||
         size_t(copy.permutation.back()) + 1 == copy.permutation.size();
}

/// The product of all sizes but the last.
int64_t countRows(const Buffer &buffer);
/// The rows that the warps compute of a matrix in registers.
inline int64_t countPaddedRows(const Buffer &buffer, int64_t rowWarps) {
  return llvm::alignTo(countRows(buffer), rowWarps * kWarpRows);
}
/// What one tile of `buffer` takes of shared memory.
int64_t countTileBytes(const Buffer &buffer);

// The steps from a schedule to a nest, besides those of `NestBuilder`.
std::optional<Illegal> checkGpuLoops(const Chain &chain,
                                     const Schedule &schedule, const Gpu &gpu);
/// Gives each scratch buffer its residence, and pads it.
std::optional<Illegal> layOutForGpu(const Chain &chain,
                                    const Schedule &schedule, Nest &nest);
/// Sizes the rings and the blocks. It alone depends on the stages, the cluster
/// and the alternation, and may run again for others.
std::optional<Illegal> fitThreadBlocks(const Chain &chain,
                                       const Schedule &schedule, const Gpu &gpu,
                                       Nest &nest);

/// `copies` of the chain run at once.
Cost estimateGpuCost(const Chain &sized, const Schedule &schedule,
                     const Nest &nest, const Gpu &gpu, double copies = 1);

/// Draws a schedule at random unless `seed` is 0.
std::variant<Plan, Illegal> solveForGpu(const Chain &chain,
                                        const Machine &machine, uint64_t seed);
std::vector<Candidate> rankForGpu(const Chain &chain, const Machine &machine);
/// The same for a chain without a product.
std::variant<Plan, Illegal>
solveGpuSweep(const Chain &chain, const Machine &machine, uint64_t seed);

/// The threads of a block that multiplies nothing.
constexpr int64_t kSweepThreads = 256;

} // namespace braid::model

#endif // BRAID_LIB_MODEL_GPU_GPUMODEL_H
