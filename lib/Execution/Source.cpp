//===- Source.cpp - Reading a program -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/Source.h"

#include "braid/Execution/Array.h"
#include "braid/Pipelines/Pipelines.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/WithColor.h"

#include <cmath>

using namespace mlir;

namespace braid {

static DialectRegistry createRegistry() {
  DialectRegistry registry;
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerBraid(registry);
  return registry;
}

Session::Session(llvm::raw_ostream &diagnostics)
    : context(createRegistry()), handler(sources, &context, diagnostics) {
  // An op can hold a model's weights.
  context.printOpOnDiagnostic(false);
  // MLIR would begin this with `<unknown>:0:`.
  context.getDiagEngine().registerHandler(
      [&diagnostics](Diagnostic &diagnostic) {
        if (!isa<UnknownLoc>(diagnostic.getLocation()) ||
            diagnostic.getSeverity() != DiagnosticSeverity::Error ||
            !diagnostic.getNotes().empty())
          return failure();
        llvm::WithColor::error(diagnostics) << diagnostic << "\n";
        return success();
      });
}

/// Whether only blank lines follow the one that `diagnostic` is about.
static bool isAtEnd(const Diagnostic &diagnostic, StringRef text) {
  auto place = dyn_cast<FileLineColLoc>(diagnostic.getLocation());
  return place && place.getLine() > text.rtrim().count('\n');
}

/// MLIR's parser takes some stack for each open bracket, and never checks it.
static LogicalResult checkBrackets(StringRef text, StringRef path,
                                   MLIRContext *context) {
  constexpr int kMostOpen = 512;
  int open = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at)
        at += text[at] == '\\';
    } else if (text[at] == '/' && text.substr(at).starts_with("//")) {
      at = std::min(text.find('\n', at), text.size());
    } else if (text[at] == '}' || text[at] == ']' || text[at] == ')') {
      --open;
    } else if ((text[at] == '{' || text[at] == '[' || text[at] == '(') &&
               ++open > kMostOpen) {
      StringRef before = text.take_front(at);
      return emitError(FileLineColLoc::get(context, path,
                                           before.count('\n') + 1,
                                           at - before.rfind('\n')))
             << "this is nested too deeply: the limit is " << kMostOpen
             << " open brackets";
    }
  }
  return success();
}

OwningOpRef<ModuleOp> loadModule(StringRef path, MLIRContext *context) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (file)
    return loadModule(std::move(*file), path, context);
  emitError(UnknownLoc::get(context))
      << "'" << path << "' cannot be read: " << file.getError().message();
  return nullptr;
}

OwningOpRef<ModuleOp> loadModule(std::unique_ptr<llvm::MemoryBuffer> file,
                                 StringRef path, MLIRContext *context) {
  auto fail = [&](const Twine &problem) {
    emitError(UnknownLoc::get(context)) << "'" << path << "' " << problem;
    return nullptr;
  };
  StringRef text = file->getBuffer();
  if (llvm::hasUTF16ByteOrderMark({text.data(), text.size()}))
    return fail("is UTF-16; save it as UTF-8");
  if (text.consume_front("\xEF\xBB\xBF")) {
    file = llvm::MemoryBuffer::getMemBufferCopy(text, path);
    text = file->getBuffer();
  }
  if (text.trim().empty())
    return fail("is empty");
  if (!isBytecode(*file) && failed(checkBrackets(text, path, context)))
    return nullptr;

  ScopedDiagnosticHandler hint(context, [&](Diagnostic &diagnostic) {
    std::string message = diagnostic.str();
    if (StringRef(message).contains("unregistered dialect") ||
        StringRef(message).contains("not found for custom op"))
      diagnostic.attachNote()
          << "Braid takes linalg and TOSA; lower other dialects to those first";
    else if (diagnostic.getSeverity() == DiagnosticSeverity::Error &&
             isAtEnd(diagnostic, text))
      diagnostic.attachNote() << "the file ends on this line; is it cut short?";
    return failure();
  });
  // Text is dropped after parsing, as it can be twice the size of the weights.
  // Those in bytecode stay where they are, and keep the file mapped.
  auto sources = std::make_shared<llvm::SourceMgr>();
  sources->AddNewSourceBuffer(std::move(file), SMLoc());
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, context);
  if (module && llvm::all_of(module->getOps<func::FuncOp>(),
                             [](func::FuncOp f) { return f.isExternal(); }))
    return fail("defines no func.func at its top level");
  return module;
}

FailureOr<func::FuncOp> selectEntry(ModuleOp module, StringRef name) {
  SymbolTableCollection tables;
  SymbolUserMap users(tables, module);
  SmallVector<func::FuncOp> defined, roots;
  func::FuncOp entry;
  name.consume_front("@");
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isExternal())
      continue;
    defined.push_back(function);
    if (function.isPublic() && users.useEmpty(function))
      roots.push_back(function);
    if (function.getName() == (name.empty() ? "main" : name))
      entry = function;
  }
  if (!entry && name.empty() && (roots.size() == 1 || defined.size() == 1))
    entry = roots.size() == 1 ? roots.front() : defined.front();
  if (!entry) {
    InFlightDiagnostic error = emitError(UnknownLoc::get(module.getContext()));
    if (!name.empty())
      error << "there is no function '" << name << "'; ";
    error << "choose one of these with --entry: ";
    llvm::interleaveComma(defined, error,
                          [&](func::FuncOp f) { error << f.getName(); });
    return error;
  }
  for (func::FuncOp function : defined)
    function.setPrivate();
  entry.setPublic();
  return entry;
}

/// Values that keep a layer's outputs near the size of its inputs. A vector may
/// be a variance, so it is positive.
static std::pair<double, double> getWeightRange(ShapedType type) {
  int64_t count = type.getNumElements();
  if (count == 0 || type.getRank() == 0 ||
      llvm::is_contained(type.getShape(), count))
    return {0.25, 0.75};
  int64_t outputs = std::max(type.getShape().front(), type.getShape().back());
  double bound =
      std::sqrt(3 * static_cast<double>(outputs) / static_cast<double>(count));
  return {-bound, bound};
}

void seedWeights(ModuleOp module, uint64_t seed, bool includeSplats) {
  auto needsValues = [&](ElementsAttr value) {
    if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
      return !resource.getRawHandle().getBlob();
    auto floats = dyn_cast<DenseFPElementsAttr>(value);
    return includeSplats && floats && floats.isSplat() && floats.size() > 1 &&
           floats.getSplatValue<APFloat>().isFiniteNonZero();
  };
  auto createValues = [&](ShapedType type) -> Attribute {
    std::optional<Parameter> parameter = Parameter::of(type);
    std::optional<Array> array;
    if (parameter)
      array = llvm::expectedToOptional(Array::allocate(*parameter));
    if (!array)
      return nullptr;
    auto [low, high] = getWeightRange(type);
    array->randomize(Random(++seed).next(), low, high);
    ArrayRef<char> bytes = array->getBytes();
    if (parameter->type == BRAID_I1)
      return DenseElementsAttr::get(
          type,
          ArrayRef(reinterpret_cast<const bool *>(bytes.data()), bytes.size()));
    return DenseElementsAttr::getFromRawBuffer(type, bytes);
  };
  module.walk([&](Operation *op) {
    for (NamedAttribute attribute : op->getAttrDictionary())
      if (auto value = dyn_cast<ElementsAttr>(attribute.getValue());
          value && needsValues(value))
        if (Attribute seeded = createValues(value.getShapedType()))
          op->setAttr(attribute.getName(), seeded);
  });
}

} // namespace braid
