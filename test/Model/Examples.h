//===- Examples.h - Chains and machines for tests of the model --*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_MODEL_EXAMPLES_H
#define BRAID_TEST_MODEL_EXAMPLES_H

#include "braid/Model/Solver.h"
#include "braid/Ukernels/VectorKernel.h"

#include "llvm/ADT/STLExtras.h"

namespace braid::model::examples {

/// Builds a chain from its producers to its root.
struct Builder {
  Builder() { chain.defaultKernel = std::make_shared<VectorKernel>(); }

  Chain chain;

  LoopId loop(std::string name, int64_t extent,
              std::optional<Index> window = std::nullopt) {
    chain.loops.push_back({std::move(name), extent, std::move(window)});
    return chain.loops.size() - 1;
  }

  /// A new operand that `loops` index.
  Access operand(llvm::ArrayRef<LoopId> loops, bool constant = false) {
    Access access;
    access.tensor = chain.tensors.size();
    Tensor &tensor = chain.tensors.emplace_back();
    tensor.constant = constant;
    for (LoopId id : loops) {
      tensor.shape.push_back(chain.loops[id].extent);
      access.indices.push_back(Index::of(id));
    }
    return access;
  }

  Access stage(Stage::Kind kind, llvm::SmallVector<Access, 2> inputs,
               llvm::SmallVector<LoopId, 4> loops,
               llvm::SmallVector<LoopId, 3> reductions = {}) {
    Access result = operand(loops);
    chain.tensors.back().producer = chain.stages.size();
    chain.stages.push_back({kind, inputs, result.tensor, loops, reductions,
                            /*instructions=*/kind == Stage::Kind::Pointwise});
    chain.results = {result.tensor};
    return result;
  }
};

constexpr auto kProduct = Stage::Kind::Product;
constexpr auto kPointwise = Stage::Kind::Pointwise;

inline LoopId named(const Chain &chain, const std::string &name) {
  return llvm::find_if(chain.loops,
                       [&](const Loop &loop) { return loop.name == name; }) -
         chain.loops.begin();
}

/// `C[m, n] = A[m, k] B[k, n]`.
inline Chain gemm(int64_t sizeM, int64_t sizeN, int64_t sizeK,
                  bool constantB = false) {
  Builder b;
  LoopId m = b.loop("m", sizeM), n = b.loop("n", sizeN), k = b.loop("k", sizeK);
  b.stage(kProduct, {b.operand({m, k}), b.operand({k, n}, constantB)}, {m, n},
          {k});
  return b.chain;
}

struct ChainShape {
  int64_t batch, m, n, k, l;
};

/// `E[b, m, n] = (A[b, m, k] B[b, k, l]) D[b, l, n]`, or with `softmax`,
/// attention, whose keys are `B[b, l, k]`.
inline Chain gemmChain(ChainShape shape, bool softmax) {
  Builder b;
  LoopId batch = b.loop("b", shape.batch), m = b.loop("m", shape.m),
         n = b.loop("n", shape.n), k = b.loop("k", shape.k),
         l = b.loop("l", shape.l);
  Access c =
      b.stage(kProduct,
              {b.operand({batch, m, k}),
               softmax ? b.operand({batch, l, k}) : b.operand({batch, k, l})},
              {batch, m, l}, {k});
  if (softmax)
    c = b.stage(Stage::Kind::Softmax, {c}, {batch, m, l}, {l});
  b.stage(kProduct, {c, b.operand({batch, l, n})}, {batch, m, n}, {l});
  return b.chain;
}

/// `Y[m, n] = (f(X[m, k] G[k, l]) * (X[m, k2] U[k2, l])) D[l, n]`.
inline Chain gatedMlp(int64_t rows, int64_t width, int64_t hidden) {
  Builder b;
  LoopId m = b.loop("m", rows), n = b.loop("n", width), l = b.loop("l", hidden),
         k = b.loop("k", width), k2 = b.loop("k2", width);
  Access x = b.operand({m, k}), again = x;
  again.indices[1] = Index::of(k2);
  Access gate = b.stage(kProduct, {x, b.operand({k, l})}, {m, l}, {k});
  Access up = b.stage(kProduct, {again, b.operand({k2, l})}, {m, l}, {k2});
  Access both = b.stage(kPointwise, {gate, up}, {m, l});
  b.stage(kProduct, {both, b.operand({l, n})}, {m, n}, {l});
  return b.chain;
}

/// A 1x1 convolution of a square NHWC image, ReLU, and a padded 3x3 one.
inline Chain haloPair(int64_t side, int64_t channels) {
  Builder b;
  LoopId oh = b.loop("oh", side), ow = b.loop("ow", side),
         oc = b.loop("oc", channels), r = b.loop("r", 3), s = b.loop("s", 3),
         mc = b.loop("mc", channels), ic = b.loop("ic", channels);
  Index down{{{oh, 1}, {r, 1}}, -1}, across{{{ow, 1}, {s, 1}}, -1};
  LoopId h = b.loop("h", side, down), w = b.loop("w", side, across);
  Access mid = b.stage(kProduct, {b.operand({h, w, ic}), b.operand({ic, mc})},
                       {h, w, mc}, {ic});
  mid = b.stage(kPointwise, {mid}, {h, w, mc});
  mid.indices = {down, across, Index::of(mc)};
  mid.padded = true;
  mid.padding = {{0, 1}, {1, 1}};
  b.stage(kProduct, {mid, b.operand({r, s, mc, oc})}, {oh, ow, oc}, {r, s, mc});
  return b.chain;
}

/// A core with 512-bit vectors and three caches.
inline Machine server(int64_t threads) {
  Machine machine;
  machine.threads = threads;
  machine.gigahertz = 3.7;
  machine.vectorBytes = 64;
  machine.vectorRegisters = 32;
  machine.fmasPerCycle = machine.loadsPerCycle = 1;
  machine.storesPerCycle = 0.5;
  machine.caches = {{32 << 10, 8, 64, false},
                    {1 << 20, 8, 32, false},
                    {32 << 20, 16, 20, true}};
  machine.memoryBytesPerCycle = 6;
  return machine;
}

/// The machine of pencil and paper: one fully associative cache of `elements`
/// lines, each of one f32, and vectors of one.
inline Machine ideal(int64_t elements) {
  Machine machine;
  machine.vectorBytes = machine.lineBytes = 4;
  machine.caches = {{4 * elements, elements, 32, false}};
  return machine;
}

} // namespace braid::model::examples

#endif // BRAID_TEST_MODEL_EXAMPLES_H
