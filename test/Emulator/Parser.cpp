//===- Parser.cpp - Reads PTX ---------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fault.h"
#include "Syntax.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace braid::emulator {

std::optional<Type> Type::parse(std::string_view name) {
  static const std::map<std::string_view, Type> types = {
      {"b8", {Bits, 8}},       {"b16", {Bits, 16}},
      {"b32", {Bits, 32}},     {"b64", {Bits, 64}},
      {"u8", {Unsigned, 8}},   {"u16", {Unsigned, 16}},
      {"u32", {Unsigned, 32}}, {"u64", {Unsigned, 64}},
      {"s8", {Signed, 8}},     {"s16", {Signed, 16}},
      {"s32", {Signed, 32}},   {"s64", {Signed, 64}},
      {"f16", {Float, 16}},    {"f16x2", {Float, 32, true}},
      {"bf16", {BFloat, 16}},  {"bf16x2", {BFloat, 32, true}},
      {"f32", {Float, 32}},    {"f64", {Float, 64}},
      {"tf32", {TF32, 32}},    {"pred", {Pred, 1}}};
  auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

namespace {
class Parser {
public:
  explicit Parser(std::string_view text) : text(text) { advance(); }
  ModuleSyntax parseModule();

  int line = 1;

private:
  void skipSpace();
  /// Returns the token that it leaves.
  std::string_view advance();
  bool accept(std::string_view expected) {
    return token == expected && (advance(), true);
  }
  void expect(std::string_view expected) {
    if (!accept(expected))
      fail("expected '", expected, "' but found '", token, "'");
  }
  void skipLine() {
    position = std::min(text.find('\n', position), text.size());
    advance();
  }
  bool atDirective() const { return !token.empty() && token[0] == '.'; }
  bool atNumber() const {
    return !token.empty() && (isdigit(token[0]) || token == "-");
  }

  Operand parseNumber();
  Operand parseOperand();
  Variable parseVariable(bool external);
  void parseRegisters(Scope &scope);
  void parseBody(KernelSyntax &kernel, int parent);
  KernelSyntax parseKernel();

  std::string_view text, token;
  size_t position = 0;
};
} // namespace

void Parser::skipSpace() {
  while (position < text.size()) {
    std::string_view start = text.substr(position, 2);
    size_t end = position + 1;
    if (start == "//")
      end = text.find('\n', position);
    else if (start == "/*")
      end = std::min(text.find("*/", position), text.size()) + 2;
    else if (!isspace(start[0]))
      return;
    end = std::min(end, text.size());
    line += std::count(text.begin() + position, text.begin() + end, '\n');
    position = end;
  }
}

std::string_view Parser::advance() {
  std::string_view left = token;
  skipSpace();
  size_t start = position;
  auto inWord = [](char c) {
    return isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.';
  };
  while (position < text.size()) {
    if (text.substr(position, 2) == "::")
      position += 2;
    else if (inWord(text[position]))
      ++position;
    else
      break;
  }
  if (position == start && position < text.size())
    ++position;
  token = text.substr(start, position - start);
  if (token.empty() && left.empty() && start)
    fail("the text ends too soon");
  return left;
}

Operand Parser::parseNumber() {
  bool negative = accept("-");
  std::string digits(advance());
  Operand number;
  char prefix = digits.size() > 2 && digits[0] == '0' ? tolower(digits[1]) : 0;
  char *end = nullptr;
  if (prefix == 'f' || prefix == 'd') {
    number.kind = prefix == 'f' ? Operand::Single : Operand::Double;
    number.value = strtoull(digits.c_str() + 2, &end, 16);
    number.value ^= uint64_t{negative} << (prefix == 'f' ? 31 : 63);
  } else if (digits.find('.') != std::string::npos) {
    number.kind = Operand::Double;
    double value = strtod(digits.c_str(), &end) * (negative ? -1 : 1);
    memcpy(&number.value, &value, sizeof(value));
  } else {
    number.kind = Operand::Integer;
    number.value = strtoull(digits.c_str(), &end, 0);
    if (negative)
      number.value = -number.value;
  }
  if (digits.empty() || (*end && *end != 'U'))
    fail("'", digits, "' is not a number");
  return number;
}

Operand Parser::parseOperand() {
  Operand operand;
  if (token == "{" || token == "(" || token == "[") {
    std::string_view opening = advance();
    std::string_view closing = opening == "{"   ? "}"
                               : opening == "(" ? ")"
                                                : "]";
    operand.kind = opening == "[" ? Operand::Address : Operand::List;
    if (opening == "(" && accept(closing))
      return operand;
    do
      operand.items.push_back(parseOperand());
    while (accept(","));
    expect(closing);
    return operand;
  }
  if (atNumber())
    return parseNumber();
  operand.negated = accept("!");
  operand.name = advance();
  if (accept("+") || token == "-")
    operand.value = parseNumber().value;
  if (!accept("|"))
    return operand;
  Operand both;
  both.kind = Operand::List;
  both.items = {operand, parseOperand()};
  return both;
}

Variable Parser::parseVariable(bool external) {
  Variable variable{};
  std::string_view space = advance();
  variable.space = space == ".shared"  ? Space::Shared
                   : space == ".local" ? Space::Local
                   : space == ".param" ? Space::Param
                                       : Space::Global;
  variable.external = external;
  unsigned element = 0;
  // What follows `.ptr` describes the memory pointed to.
  bool pointee = false;
  while (atDirective()) {
    std::string_view word = advance().substr(1);
    if (word == "align") {
      uint64_t alignment = parseNumber().value;
      variable.alignment = pointee ? variable.alignment : alignment;
    } else if (std::optional<Type> type = Type::parse(word)) {
      element = type->bytes();
    } else if (pointee || word == "ptr") {
      pointee = true;
    } else {
      fail("unknown attribute '.", word, "'");
    }
  }
  if (!element)
    fail("a variable has no type");
  variable.alignment = std::max<uint64_t>(variable.alignment, element);
  variable.name = advance();
  variable.bytes = element;
  while (accept("[")) {
    variable.bytes *= token == "]" ? 0 : parseNumber().value;
    expect("]");
  }
  if (!accept("="))
    return variable;
  Operand contents = parseOperand();
  if (contents.kind != Operand::List)
    contents.items = {Operand(contents)};
  for (const Operand &item : contents.items) {
    if (item.kind == Operand::Name)
      fail("an address as an initial value is not emulated");
    for (unsigned i = 0; i < element; ++i)
      variable.contents.push_back(item.value >> 8 * i);
  }
  variable.bytes = std::max<uint64_t>(variable.bytes, variable.contents.size());
  return variable;
}

void Parser::parseRegisters(Scope &scope) {
  std::string_view name = advance().substr(strlen(".reg"));
  if (name.empty())
    name = advance();
  std::optional<Type> type = Type::parse(name.substr(1));
  if (!type)
    fail("registers of type '", name, "' are not emulated");
  do {
    name = advance();
    if (accept("<")) {
      parseNumber();
      expect(">");
      scope.registerRanges[name] = *type;
    } else {
      scope.registers[name] = *type;
    }
  } while (accept(","));
  expect(";");
}

void Parser::parseBody(KernelSyntax &kernel, int parent) {
  int scope = static_cast<int>(kernel.scopes.size());
  kernel.scopes.push_back({parent, {}, {}, {}});
  expect("{");
  while (!accept("}")) {
    if (token == "{") {
      parseBody(kernel, scope);
    } else if (token.substr(0, 4) == ".reg") {
      parseRegisters(kernel.scopes[scope]);
    } else if (token == ".local" || token == ".shared") {
      kernel.variables.push_back(parseVariable(/*external=*/false));
      expect(";");
    } else if (token == ".param") {
      Variable argument = parseVariable(/*external=*/false);
      kernel.scopes[scope].registers[argument.name] = {
          Type::Bits, static_cast<uint8_t>(argument.bytes > 4 ? 64 : 32)};
      expect(";");
    } else if (token == ".loc" || token == ".pragma") {
      skipLine();
    } else if (atDirective()) {
      fail("'", token, "' is not emulated in a kernel");
    } else if (!accept(";")) {
      Statement statement{line, scope, {}, {}, {}};
      if (accept("@"))
        statement.guard = parseOperand();
      statement.opcode = advance();
      if (accept(":")) {
        kernel.scopes[scope].labels[statement.opcode] =
            kernel.statements.size();
        continue;
      }
      if (token != ";") {
        do
          statement.operands.push_back(parseOperand());
        while (accept(","));
      }
      expect(";");
      kernel.statements.push_back(std::move(statement));
    }
  }
}

KernelSyntax Parser::parseKernel() {
  KernelSyntax kernel;
  kernel.name = advance();
  if (accept("(")) {
    while (!accept(")")) {
      kernel.variables.push_back(parseVariable(/*external=*/false));
      accept(",");
    }
  }
  while (atDirective()) {
    std::vector<uint32_t> &values = kernel.directives[advance()];
    while (atNumber()) {
      values.push_back(parseNumber().value);
      accept(",");
    }
  }
  parseBody(kernel, /*parent=*/-1);
  kernel.statements.push_back({line, 0, {}, "ret", {}});
  return kernel;
}

ModuleSyntax Parser::parseModule() {
  ModuleSyntax module;
  while (!token.empty()) {
    bool external = accept(".extern");
    if (token == ".version" || token == ".address_size" || token == ".file") {
      skipLine();
    } else if (accept(".target")) {
      if (token.substr(0, 3) != "sm_")
        fail("unknown target '", token, "'");
      module.capability = atoi(token.data() + 3);
      module.exact = token.back() == 'a';
      skipLine();
    } else if (accept(".entry")) {
      module.kernels.push_back(parseKernel());
    } else if (token == ".global" || token == ".const" || token == ".shared") {
      module.variables.push_back(parseVariable(external));
      expect(";");
    } else if (accept(".section")) {
      while (advance() != "}")
        ;
    } else if (token == ".func") {
      if (!external)
        fail("device functions are not emulated");
      while (advance() != ";")
        ;
    } else if (!accept(".visible") && !accept(".weak")) {
      fail("unexpected '", token, "'");
    }
  }
  return module;
}

ModuleSyntax parsePtx(std::string_view text) {
  if (text.find(".target") == std::string_view::npos)
    fail("this is not PTX: it has no .target");
  Parser parser(text);
  try {
    return parser.parseModule();
  } catch (const Fault &fault) {
    fail("PTX line ", parser.line, ": ", fault.cause);
  }
}

} // namespace braid::emulator
