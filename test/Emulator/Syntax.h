//===- Syntax.h - PTX as it was written -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_EMULATOR_SYNTAX_H
#define BRAID_TEST_EMULATOR_SYNTAX_H

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace braid::emulator {

struct Type {
  enum Kind : uint8_t { Bits, Unsigned, Signed, Float, BFloat, TF32, Pred };
  Kind kind;
  /// Of the whole, which for `f16x2` holds two numbers.
  uint8_t bits;
  bool pair = false;

  static std::optional<Type> parse(std::string_view name);
  bool isFloat() const { return kind >= Float && kind <= TF32; }
  /// Whether its numbers take 16 bits each.
  bool isHalf() const { return isFloat() && (pair || bits == 16); }
  unsigned bytes() const { return bits / 8; }
};

struct Operand {
  /// A list is `{a, b}`, `(a, b)` or `a|b`. An address is `[base+offset]`, or
  /// `[base, {coordinates}]`.
  enum Kind : uint8_t { Name, Integer, Single, Double, List, Address };
  Kind kind = Name;
  std::string_view name;
  /// A literal's bits, or the offset from a name or a base.
  uint64_t value = 0;
  bool negated = false;
  std::vector<Operand> items;
};

struct Statement {
  int line;
  int scope;
  std::optional<Operand> guard;
  std::string_view opcode;
  std::vector<Operand> operands;
};

/// `Cluster` is the shared memory of any block of the cluster.
enum class Space : uint8_t { Generic, Global, Shared, Local, Param, Cluster };

constexpr bool isShared(Space space) {
  return space == Space::Shared || space == Space::Cluster;
}

struct Variable {
  std::string_view name;
  Space space;
  uint64_t bytes, alignment;
  /// Set for the shared memory whose size the launch gives.
  bool external;
  std::vector<uint8_t> contents;
};

/// What one pair of braces declares.
struct Scope {
  int parent;
  /// `%r<9>` is under `%r`. The arguments of a call count as registers.
  std::map<std::string_view, Type> registers, registerRanges;
  std::map<std::string_view, uint32_t> labels;
};

struct KernelSyntax {
  std::string_view name;
  /// Parameters among them, in order.
  std::vector<Variable> variables;
  /// The values of `.maxntid` and its like.
  std::map<std::string_view, std::vector<uint32_t>> directives;
  std::vector<Scope> scopes;
  std::vector<Statement> statements;
};

struct ModuleSyntax {
  /// As 90 for `sm_90a`, which is exact.
  int capability = 0;
  bool exact = false;
  std::vector<Variable> variables;
  std::vector<KernelSyntax> kernels;
};

/// The result points into `text`.
ModuleSyntax parsePtx(std::string_view text);

} // namespace braid::emulator

#endif // BRAID_TEST_EMULATOR_SYNTAX_H
