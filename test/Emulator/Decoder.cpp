//===- Decoder.cpp - Turns statements into actions ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include <numeric>

namespace braid::emulator {

Decoder::Decoder(const ModuleSyntax &module, const KernelSyntax &syntax,
                 const Addresses &globals)
    : module(module), syntax(syntax), addresses(globals) {}

void Decoder::unsupported() const {
  fail("unknown instruction '", statement->opcode, "'");
}

void Decoder::require(int capability, bool exact) const {
  if (exact ? !module.exact || module.capability != capability
            : module.capability < capability)
    fail("'", statement->opcode, "' needs sm_", capability, exact ? "a" : "");
}

bool Decoder::take(std::string_view modifier) {
  auto found = std::find(modifiers.begin(), modifiers.end(), modifier);
  return found != modifiers.end() && (modifiers.erase(found), true);
}

int Decoder::takeOneOf(std::initializer_list<std::string_view> choices) {
  for (const std::string_view &choice : choices)
    if (take(choice))
      return static_cast<int>(&choice - choices.begin());
  return -1;
}

std::string_view Decoder::takeStartingWith(std::string_view prefix) {
  for (std::string_view modifier : modifiers)
    if (modifier.substr(0, prefix.size()) == prefix)
      return take(modifier), modifier;
  return {};
}

Type Decoder::takeType() {
  for (std::string_view modifier : modifiers)
    if (std::optional<Type> type = Type::parse(modifier))
      return take(modifier), *type;
  unsupported();
}

Space Decoder::takeSpace() {
  for (std::string_view modifier : modifiers) {
    if (modifier == "shared::cluster")
      return require(90), take(modifier), Space::Cluster;
    std::string_view word = modifier.substr(0, modifier.find(':'));
    Space space = word == "global" || word == "const" ? Space::Global
                  : word == "shared"                  ? Space::Shared
                  : word == "local"                   ? Space::Local
                  : word == "param"                   ? Space::Param
                                                      : Space::Generic;
    if (space != Space::Generic)
      return take(modifier), space;
  }
  return Space::Generic;
}

std::optional<Rounding> Decoder::takeRounding() {
  int index = takeOneOf({"rn", "rz", "rm", "rp", "rna"});
  return index < 0 ? std::nullopt : std::optional(static_cast<Rounding>(index));
}

bool Decoder::takeOrdering() {
  take("weak");
  takeOneOf({"cta", "cluster", "gpu", "sys", "gl"});
  return takeOneOf({"volatile", "relaxed", "acquire", "release", "acq_rel",
                    "sc"}) >= 0;
}

void Decoder::takeCacheHints() {
  numOperands -= take("L2::cache_hint");
  while (!takeStartingWith("L1::").empty() || !takeStartingWith("L2::").empty())
    ;
  takeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
}

const Operand &Decoder::peek() const {
  if (!hasOperand())
    fail("'", statement->opcode, "' lacks an operand");
  return statement->operands[cursor];
}

std::vector<Operand> Decoder::nextList() {
  const Operand &operand = next();
  return operand.kind == Operand::List ? operand.items : std::vector{operand};
}

int64_t Decoder::immediate() {
  if (peek().kind != Operand::Integer)
    fail("'", statement->opcode, "' expects a literal");
  return static_cast<int64_t>(next().value);
}

std::optional<std::pair<int, Type>>
Decoder::findRegister(std::string_view name) const {
  std::string_view stem =
      name.substr(0, name.find_last_not_of("0123456789") + 1);
  for (int i = statement->scope; i >= 0; i = syntax.scopes[i].parent) {
    const Scope &scope = syntax.scopes[i];
    if (auto found = scope.registers.find(name); found != scope.registers.end())
      return {{i, found->second}};
    if (auto found = scope.registerRanges.find(stem);
        found != scope.registerRanges.end())
      return {{i, found->second}};
  }
  return std::nullopt;
}

std::optional<Type> Decoder::getRegisterType(const Operand &operand) {
  auto found = findRegister(operand.name);
  return found ? std::optional(found->second) : std::nullopt;
}

std::optional<Value> Decoder::getRegister(const Operand &operand, Type type,
                                          bool loose) {
  if (operand.kind == Operand::List && operand.items.size() == 1)
    return getRegister(operand.items[0], type, loose);
  auto found = findRegister(operand.name);
  if (!found)
    return std::nullopt;
  auto [scope, declared] = *found;
  if (loose ? declared.bits < type.bits : declared.bits != type.bits)
    fail("register ", operand.name, " has the wrong width for '",
         statement->opcode, "'");
  bool wide = declared.bits == 64;
  auto [entry, fresh] = rows.insert({{scope, operand.name}, kernel.numRows});
  if (fresh)
    kernel.numRows += 1 + wide;
  return Value{entry->second, wide};
}

Value Decoder::constant(uint64_t bits, bool wide, bool shared) {
  auto [entry, fresh] =
      constants.insert({{bits, wide, shared}, kernel.numRows});
  if (fresh) {
    kernel.numRows += 1 + wide;
    kernel.constants.push_back({{entry->second, wide}, bits, shared});
  }
  return {entry->second, wide};
}

static std::optional<Row> findSpecialRegister(std::string_view name) {
  static const std::map<std::string_view, Row> specials = {
      {"%tid", kTid},
      {"%ntid", kNtid},
      {"%ctaid", kCtaid},
      {"%nctaid", kNctaid},
      {"%clusterid", kClusterId},
      {"%nclusterid", kNclusterId},
      {"%cluster_ctaid", kClusterCtaid},
      {"%cluster_ctarank", kClusterCtaid},
      {"%cluster_nctaid", kClusterNctaid},
      {"%cluster_nctarank", kClusterNctaid},
      {"%laneid", kLaneId},
      {"%warpid", kWarpId},
      {"%lanemask_eq", kLaneMaskEq},
      {"%lanemask_lt", kLaneMaskLt},
      {"%lanemask_le", kLaneMaskLe},
      {"%lanemask_gt", kLaneMaskGt},
      {"%lanemask_ge", kLaneMaskGe},
      {"%dynamic_smem_size", kDynamicSharedBytes}};
  size_t dot = name.find('.');
  auto found = specials.find(name.substr(0, dot));
  if (found == specials.end())
    return std::nullopt;
  return found->second +
         (dot == std::string_view::npos ? 0 : name.back() - 'x');
}

Value Decoder::source(const Operand &operand, Type type, bool loose) {
  if (std::optional<Value> value = getRegister(operand, type, loose)) {
    instruction->reads.push_back(value->row);
    return *value;
  }
  uint64_t bits = operand.value;
  switch (operand.kind) {
  case Operand::Name:
    if (std::optional<Row> row = findSpecialRegister(operand.name))
      return {*row, false};
    if (operand.name == "WARP_SZ")
      bits = kLanes;
    else if (operand.name == "%clock64")
      bits = 1;
    else if (auto found = addresses.find(operand.name);
             found != addresses.end())
      bits += found->second;
    else
      fail("unknown name '", operand.name, "'");
    break;
  case Operand::Integer:
    if (type.kind == Type::Pred)
      bits = bits ? kAllLanes : 0;
    break;
  case Operand::Single:
    if (type.bits == 64)
      bits = bitCast<uint64_t>(toDouble(bits, {Type::Float, 32}));
    break;
  case Operand::Double:
    if (type.bits == 32)
      bits = bitCast<uint32_t>(static_cast<float>(bitCast<double>(bits)));
    break;
  default:
    fail("'", statement->opcode, "' has an operand of the wrong form");
  }
  return constant(bits, type.bits == 64, sharedVariables.count(operand.name));
}

Value Decoder::destination(const Operand &operand, Type type, bool loose) {
  if (operand.name == "_")
    return {kSink, type.bits == 64};
  std::optional<Value> value = getRegister(operand, type, loose);
  if (!value)
    fail("'", statement->opcode, "' does not write to a declared register");
  instruction->writes.push_back(value->row);
  return *value;
}

Predicate Decoder::predicate(const Operand &operand) {
  return {source(operand, {Type::Pred, 1}).row,
          operand.negated ? kAllLanes : 0};
}

Address Decoder::address(const Operand &operand) {
  if (operand.kind != Operand::Address)
    fail("'", statement->opcode, "' expects an address");
  const Operand &base = operand.items[0];
  if (getRegisterType(base))
    return {source(base, kB32, /*loose=*/true), base.value};
  return {source(base, kB64), 0};
}

void Decoder::placeVariables() {
  std::set<std::string_view> used;
  for (const Statement &user : syntax.statements)
    for (const Operand &operand : user.operands)
      used.insert(operand.items.empty() ? operand.name : operand.items[0].name);

  auto place = [&](const Variable &variable, uint32_t &end) {
    end = (end + variable.alignment - 1) / variable.alignment *
          variable.alignment;
    addresses[variable.name] = end;
    end += variable.bytes;
    if (variable.space == Space::Shared)
      sharedVariables.insert(variable.name);
  };
  for (const auto *list : {&syntax.variables, &module.variables}) {
    for (const Variable &variable : *list) {
      if (variable.space == Space::Param) {
        place(variable, kernel.parameterBytes);
        auto bytes = static_cast<uint32_t>(variable.bytes);
        kernel.parameters.push_back({kernel.parameterBytes - bytes, bytes});
        // More needs PTX 8.1, which the driver of CUDA 12.0 does not read.
        if (kernel.parameterBytes > 4096)
          fail("the parameters take more than 4096 bytes");
      } else if (variable.space == Space::Local) {
        place(variable, kernel.localBytes);
      } else if (variable.space == Space::Shared && !variable.external &&
                 used.count(variable.name)) {
        place(variable, kernel.dynamicSharedStart);
      }
    }
  }
  for (const Variable &variable : module.variables)
    if (variable.space == Space::Shared && variable.external &&
        used.count(variable.name))
      place(variable, kernel.dynamicSharedStart);
}

void Decoder::decode() {
  modifiers.clear();
  std::string_view rest = statement->opcode;
  for (size_t dot; (dot = rest.rfind('.')) != std::string_view::npos;) {
    modifiers.insert(modifiers.begin(), rest.substr(dot + 1));
    rest = rest.substr(0, dot);
  }
  name = rest;
  cursor = 0;
  numOperands = statement->operands.size();
  instruction->line = statement->line;
  if (statement->guard)
    instruction->guard = predicate(*statement->guard);

  if (name == "bra") {
    take("uni");
    instruction->kind = Instruction::Branch;
    std::string_view label = next().name;
    int scope = statement->scope;
    while (scope >= 0 && !syntax.scopes[scope].labels.count(label))
      scope = syntax.scopes[scope].parent;
    if (scope < 0)
      fail("unknown label '", label, "'");
    instruction->target = syntax.scopes[scope].labels.at(label);
  } else if (name == "ret" || name == "exit") {
    instruction->kind = Instruction::Exit;
  } else {
    Action &action = instruction->action;
    for (auto *family :
         {decodeMove, decodeConversion, decodeCall, decodeCluster,
          decodeLoadStore, decodeSync, decodeAsyncCopy, decodeMatrix})
      if (!action)
        action = family(*this);
    if (!action) {
      Type type = takeType();
      action = (type.isFloat() ? decodeFloat : decodeInteger)(*this, type);
    }
    if (!action)
      unsupported();
  }
  if (!modifiers.empty())
    unsupported();
  if (hasOperand())
    fail("'", statement->opcode, "' has too many operands");
}

/// A reverse post-order. Later successors are visited first, which tends to put
/// the exit of a loop after its body.
void Decoder::rankInstructions() {
  std::vector<Instruction> &code = kernel.code;
  std::vector<bool> seen(code.size());
  std::vector<uint32_t> stack{0};
  seen[0] = true;
  for (uint32_t rank = code.size(); !stack.empty();) {
    uint32_t pc = stack.back();
    Instruction &from = code[pc];
    bool branches = from.kind == Instruction::Branch;
    int64_t successor = -1;
    if ((from.guard || (!branches && from.kind != Instruction::Exit)) &&
        !seen[pc + 1])
      successor = pc + 1;
    if (branches && !seen[from.target])
      successor = std::max<int64_t>(successor, from.target);
    if (successor < 0) {
      from.rank = rank--;
      stack.pop_back();
    } else {
      seen[successor] = true;
      stack.push_back(successor);
    }
  }
}

Kernel Decoder::decodeAll() {
  kernel.name = syntax.name;
  placeVariables();

  constexpr uint32_t kRegisterFile = 65536, kMostRegisters = 255, kUnit = 8;
  constexpr uint32_t kDefaultSharedBytes = 48 << 10;
  auto directive = [&](std::string_view word) -> uint32_t {
    auto found = syntax.directives.find(word);
    if (found == syntax.directives.end())
      return 0;
    return std::accumulate(found->second.begin(), found->second.end(), 1u,
                           std::multiplies<>());
  };
  kernel.needsCluster = directive(".explicitcluster");
  if (auto found = syntax.directives.find(".reqnctapercluster");
      found != syntax.directives.end()) {
    std::vector<uint32_t> sides = found->second;
    sides.resize(3, 1);
    kernel.requiredCluster = {sides[0], sides[1], sides[2]};
  }
  kernel.maxThreads = directive(".maxntid");
  kernel.requiredThreads = directive(".reqntid");
  kernel.registersPerThread = directive(".maxnreg");
  uint32_t resident = std::max(kernel.maxThreads, kernel.requiredThreads) *
                      std::max(directive(".minnctapersm"), 1u);
  if (!kernel.registersPerThread && resident)
    kernel.registersPerThread =
        std::min(kRegisterFile / resident, kMostRegisters) / kUnit * kUnit;
  kernel.maxDynamicSharedBytes =
      kDefaultSharedBytes - (kernel.dynamicSharedStart - kSharedStart);

  kernel.code.reserve(syntax.statements.size());
  for (const Statement &each : syntax.statements) {
    statement = &each;
    instruction = &kernel.code.emplace_back();
    try {
      decode();
    } catch (const Fault &fault) {
      fail("kernel ", kernel.name, ", PTX line ", each.line, ": ", fault.cause);
    }
  }
  rankInstructions();
  return std::move(kernel);
}

Kernel decodeKernel(const ModuleSyntax &module, const KernelSyntax &syntax,
                    const Addresses &globals) {
  return Decoder(module, syntax, globals).decodeAll();
}

} // namespace braid::emulator
