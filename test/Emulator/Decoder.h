//===- Decoder.h - Turns statements into actions ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_EMULATOR_DECODER_H
#define BRAID_TEST_EMULATOR_DECODER_H

#include "Block.h"
#include "Numbers.h"

#include <set>
#include <tuple>

namespace braid::emulator {

/// An address in a register, and a distance from it.
struct Address {
  Value base;
  uint64_t offset;

  uint64_t of(const Warp &warp, int lane) const {
    uint64_t sum = warp.get(base, lane) + offset;
    return base.wide ? sum : static_cast<uint32_t>(sum);
  }
};

constexpr Type kB32{Type::Bits, 32}, kB64{Type::Bits, 64};

/// Decodes the statements of one kernel. Each method consumes a part of the
/// current one, and a modifier or an operand that is left over is an error.
class Decoder {
public:
  Decoder(const ModuleSyntax &module, const KernelSyntax &syntax,
          const Addresses &globals);
  Kernel decodeAll();

  bool take(std::string_view modifier);
  /// The index of the one that is there, or -1.
  int takeOneOf(std::initializer_list<std::string_view> choices);
  /// Takes the first modifier that starts with `prefix`, or returns nothing.
  std::string_view takeStartingWith(std::string_view prefix);
  Type takeType();
  Space takeSpace();
  std::optional<Rounding> takeRounding();
  /// Takes a memory order and a scope, and returns whether there was one.
  bool takeOrdering();
  /// Takes hints for the caches, and the operand of one that has a policy.
  void takeCacheHints();

  bool hasOperand() const { return cursor < numOperands; }
  const Operand &peek() const;
  const Operand &next() {
    const Operand &operand = peek();
    return ++cursor, operand;
  }
  /// The items of the next operand, which is its own only item if no list.
  std::vector<Operand> nextList();
  /// The type of `operand` if it is a register.
  std::optional<Type> getRegisterType(const Operand &operand);

  /// A register must have the width of `type`, or else, if `loose`, more.
  Value source(const Operand &operand, Type type, bool loose = false);
  Value destination(const Operand &operand, Type type, bool loose = false);
  Value source(Type type) { return source(next(), type); }
  Value destination(Type type) { return destination(next(), type); }
  Predicate predicate(const Operand &operand);
  Predicate predicate() { return predicate(next()); }
  Row predicateResult(const Operand &operand) {
    return destination(operand, {Type::Pred, 1}).row;
  }
  Address address(const Operand &operand);
  Address address() { return address(next()); }
  int64_t immediate();
  Value constant(uint64_t bits, bool wide = false, bool shared = false);

  /// Makes the instruction wait for the whole warp.
  void converge() { instruction->members = constant(kAllLanes).row; }
  /// Makes it wait for the lanes of the next operand, and returns that.
  Row convergeOnMask() { return *(instruction->members = source(kB32).row); }
  /// Faults unless the module's target has the instruction.
  void require(int capability, bool exact = false) const;
  [[noreturn]] void unsupported() const;

  /// The opcode up to its first dot.
  std::string_view name;
  Instruction *instruction = nullptr;
  Kernel kernel;

private:
  void placeVariables();
  void decode();
  void rankInstructions();
  /// Returns the scope that declares it too.
  std::optional<std::pair<int, Type>> findRegister(std::string_view name) const;
  std::optional<Value> getRegister(const Operand &operand, Type type,
                                   bool loose);

  const ModuleSyntax &module;
  const KernelSyntax &syntax;
  Addresses addresses;
  std::map<std::pair<int, std::string_view>, Row> rows;
  std::set<std::string_view> sharedVariables;
  std::map<std::tuple<uint64_t, bool, bool>, Row> constants;

  const Statement *statement = nullptr;
  std::vector<std::string_view> modifiers;
  size_t cursor = 0, numOperands = 0;
};

/// Each returns no action if the statement is of another family.
Action decodeAsyncCopy(Decoder &decoder);
Action decodeCall(Decoder &decoder);
Action decodeCluster(Decoder &decoder);
Action decodeConversion(Decoder &decoder);
Action decodeFloat(Decoder &decoder, Type type);
Action decodeInteger(Decoder &decoder, Type type);
Action decodeLoadStore(Decoder &decoder);
Action decodeMatrix(Decoder &decoder);
Action decodeMove(Decoder &decoder);
Action decodeSync(Decoder &decoder);

} // namespace braid::emulator

#endif // BRAID_TEST_EMULATOR_DECODER_H
