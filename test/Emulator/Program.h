//===- Program.h - Decoded kernels ------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_EMULATOR_PROGRAM_H
#define BRAID_TEST_EMULATOR_PROGRAM_H

#include "Syntax.h"

#include <array>
#include <memory>
#include <string>

namespace braid::emulator {

struct Warp;

constexpr int kLanes = 32;
constexpr int kWarpsPerGroup = 4;

/// A bit for each lane.
using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

/// A word for each lane. A 64-bit register takes two rows, and a predicate the
/// first word of one. Literals and special registers have rows too, so that an
/// instruction treats all its operands alike.
using Row = uint32_t;

/// A register of either width.
struct Value {
  Row row = 0;
  bool wide = false;
};

struct Predicate {
  Row row;
  Mask flip;
};

/// What becomes of the lanes that ran an instruction.
enum class Step : uint8_t {
  Next,
  /// They go on once the others have had a turn.
  Yield,
  /// They try again once the others have had a turn.
  Stall
};

/// What an instruction does.
class Action {
public:
  Action() = default;
  template <typename F>
  Action(F function)
      : state(new F(std::move(function)),
              [](void *state) { delete static_cast<F *>(state); }),
        call([](const void *state, Warp &warp, Mask active) {
          const F &function = *static_cast<const F *>(state);
          if constexpr (std::is_void_v<decltype(function(warp, active))>)
            return function(warp, active), Step::Next;
          else
            return function(warp, active);
        }) {}

  Step operator()(Warp &warp, Mask active) const {
    return call(state.get(), warp, active);
  }
  explicit operator bool() const { return call; }

private:
  std::unique_ptr<void, void (*)(void *)> state{nullptr, nullptr};
  Step (*call)(const void *, Warp &, Mask) = nullptr;
};

struct Instruction {
  enum Kind : uint8_t { Plain, Copy, Wgmma, Branch, Exit };
  Kind kind = Plain;
  Action action;
  std::optional<Predicate> guard;
  /// The lanes that must all be here before it runs.
  std::optional<Row> members;
  uint32_t target = 0;
  /// Its place in an order that puts a join after the branches that lead to it.
  uint32_t rank = 0;
  int line = 0;
  std::vector<Row> reads, writes;
};

/// In the order of their rows.
enum Special : uint8_t {
  kSink = 0,
  kTid = 2,
  kNtid = kTid + 3,
  kCtaid = kNtid + 3,
  kNctaid = kCtaid + 3,
  kClusterId = kNctaid + 3,
  kNclusterId = kClusterId + 3,
  /// A cluster lies along x, so the first of each is also the rank's.
  kClusterCtaid = kNclusterId + 3,
  kClusterNctaid = kClusterCtaid + 3,
  kLaneId = kClusterNctaid + 3,
  kWarpId,
  kLaneMaskEq,
  kLaneMaskLt,
  kLaneMaskLe,
  kLaneMaskGt,
  kLaneMaskGe,
  kDynamicSharedBytes,
  kNumSpecialRows
};

/// As on the hardware, the system keeps the start of shared memory.
constexpr uint32_t kSharedStart = 1024;
/// As on the hardware, the bits of a shared address from this one up hold the
/// rank of its block in the cluster.
constexpr int kRankShift = 24;
constexpr int kMaxClusterBlocks = 2;

struct Kernel {
  struct Parameter {
    uint32_t offset, bytes;
  };
  struct Constant {
    Value value;
    uint64_t bits;
    /// Whether it is an address in shared memory, which lacks the rank.
    bool shared;
  };

  std::string name;
  std::vector<Parameter> parameters;
  std::vector<Constant> constants;
  std::vector<Instruction> code;
  uint32_t numRows = kNumSpecialRows;
  uint32_t parameterBytes = 0, localBytes = 0;
  uint32_t dynamicSharedStart = kSharedStart;
  /// Zero where the kernel does not say.
  uint32_t maxThreads = 0, requiredThreads = 0, registersPerThread = 0;
  uint32_t maxDynamicSharedBytes = 0;
  std::optional<std::array<uint32_t, 3>> requiredCluster;
  bool needsCluster = false, usesWgmma = false;
};

using Addresses = std::map<std::string_view, uint64_t>;

/// `globals` says where the module's variables in device memory lie.
Kernel decodeKernel(const ModuleSyntax &module, const KernelSyntax &syntax,
                    const Addresses &globals);

} // namespace braid::emulator

#endif // BRAID_TEST_EMULATOR_PROGRAM_H
