//===- Compile.cpp - From source to a program -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Compile.h"

#include "Program.h"
#include "braid/Dialect/Ragged.h"
#include "braid/Execution/Jit.h"
#include "braid/Execution/Library.h"
#include "braid/Execution/Source.h"
#include "braid/Pipelines/Pipelines.h"
#include "braid/Runtime/Runtime.h"
#include "braid/Target/Gpu.h"
#include "braid/Target/Passes.h"
#include "braid/Target/Target.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Remarks.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Memory.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace mlir;
namespace json = llvm::json;

namespace braid::capi {

std::optional<std::string> describeTarget(StringRef target,
                                          llvm::raw_ostream &messages) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    messages << "error: " << diagnostic << "\n";
  });
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
  PassManager pm(&context);
  pm.addPass(createBraidAttachTarget({target.str()}));
  if (failed(pm.run(*module)))
    return std::nullopt;
  std::string text;
  llvm::raw_string_ostream(text) << (*module)->getAttrDictionary();
  return text;
}

/// The parser drops the names of values, but an argument's location is where
/// its name stands.
static SmallVector<std::string>
getArgumentNames(func::FuncOp function, StringRef path, StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBuffer(text, path,
                                       /*RequiresNullTerminator=*/false),
      SMLoc());
  SmallVector<std::string> names;
  for (BlockArgument argument : function.getArguments()) {
    StringRef name;
    if (auto named = dyn_cast<NameLoc>(argument.getLoc())) {
      name = named.getName();
    } else if (auto place = dyn_cast<FileLineColLoc>(argument.getLoc());
               place && place.getFilename() == path) {
      const char *start =
          source.FindLocForLineAndColumn(1, place.getLine(), place.getColumn())
              .getPointer();
      if (start && start != text.end() && *start == '%')
        name = text.substr(start + 1 - text.begin()).take_while([](char c) {
          return llvm::isAlnum(c) || StringRef("_$.-").contains(c);
        });
    }
    std::string &added = names.emplace_back(
        name.empty() ? "arg" + std::to_string(argument.getArgNumber())
                     : json::fixUTF8(name));
    while (llvm::count(names, added) > 1)
      added += '_';
  }
  return names;
}

namespace {
/// Keeps the planner's remarks, each as an object of its metrics.
class PlanRecorder : public remark::detail::MLIRRemarkStreamerBase {
public:
  explicit PlanRecorder(json::Array &remarks) : remarks(remarks) {}

  void streamOptimizationRemark(const remark::detail::Remark &remark) override {
    json::Object object{{"Name", remark.getRemarkName().str()}};
    for (const auto &argument : remark.getArgs())
      object[argument.key] = json::fixUTF8(argument.val);
    std::scoped_lock lock(mutex);
    remarks.push_back(std::move(object));
  }

private:
  json::Array &remarks;
  std::mutex mutex;
};

class Compiler {
public:
  Compiler(const BraidOptions &options, llvm::raw_ostream &messages)
      : options(options), session(messages) {}

  std::optional<std::string> run(StringRef source, bool forLibrary);

private:
  LogicalResult bindWeights();
  LogicalResult bind(BlockArgument argument, const BraidWeight &weight);
  json::Object describe(const Signature &signature);
  LogicalResult lower();
  LogicalResult describeLibrary(const EntryPoint &entry,
                                json::Object &description);

  const BraidOptions &options;
  json::Array remarks, weights;
  /// Stands in for the elements of each weight. It cannot be read, so the code
  /// cannot come to depend on them.
  std::vector<llvm::sys::OwningMemoryBlock> placeholders;
  /// The constant over each of those, or null if it is empty.
  SmallVector<Attribute> resources;
  Session session;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  SmallVector<std::string> names;
};
} // namespace

static json::Object describeParameter(const Parameter &parameter) {
  json::Array shape;
  for (int64_t size : parameter.shape)
    shape.push_back(ShapedType::isDynamic(size) ? json::Value(nullptr) : size);
  return json::Object{{"type", static_cast<int>(parameter.type)},
                      {"unsigned", parameter.isUnsigned},
                      {"narrow_float", parameter.narrowFloat},
                      {"shape", std::move(shape)}};
}

/// Replaces the uses of `argument` by a constant.
LogicalResult Compiler::bind(BlockArgument argument,
                             const BraidWeight &weight) {
  auto refuse = [&] {
    return emitError(argument.getLoc())
           << "cannot bind '" << weight.name << "': ";
  };
  Type type = argument.getType();
  Parameter parameter = *Parameter::of(type);
  ArrayRef<int64_t> shape(weight.layout.sizes, weight.layout.rank);
  if (isa<MemRefType>(type))
    return refuse() << "it is a memref; only tensors and scalars are constant";
  if (weight.layout.type != parameter.type ||
      llvm::any_of(shape, [](int64_t size) { return size < 0; }) ||
      failed(verifyCompatibleShape(shape, parameter.shape))) {
    Parameter given{static_cast<BraidType>(weight.layout.type),
                    SmallVector<int64_t>(shape), false, std::nullopt};
    return refuse() << "it is " << given.str() << ", expected "
                    << parameter.str();
  }
  parameter.shape.assign(shape);
  json::Object described = describeParameter(parameter);
  described["name"] = names[argument.getArgNumber()];
  weights.push_back(std::move(described));

  uint64_t bytes = runtime::getElementBytes(parameter.type);
  for (int64_t size : shape)
    bytes = llvm::SaturatingMultiply<uint64_t>(bytes, size);
  std::error_code error;
  placeholders.emplace_back(llvm::sys::Memory::allocateMappedMemory(
      std::min<uint64_t>(bytes, runtime::kMaxBytes), /*NearBlock=*/nullptr,
      /*Flags=*/0, error));
  if (error)
    return refuse() << error.message();

  ImplicitLocOpBuilder builder(argument.getLoc(), function.getBody());
  Type declared = getElementTypeOrSelf(type);
  Type element = isa<TensorType>(type) ? getStoredElement(declared) : declared;
  Value value;
  Attribute &resource = resources.emplace_back();
  if (bytes == 0) {
    value = tensor::EmptyOp::create(builder, shape, element);
  } else {
    // Upstream cannot lower a resource of rank 0.
    auto stored = RankedTensorType::get(shape, element);
    stored = shape.empty() ? stored.clone({1}) : stored;
    ArrayRef data(static_cast<const char *>(placeholders.back().base()), bytes);
    resource = DenseResourceElementsAttr::get(
        stored, "braid.weight",
        UnmanagedAsmResourceBlob::allocateWithAlign(data, runtime::kAlignment));
    value = arith::ConstantOp::create(builder, cast<TypedAttr>(resource));
  }
  if (!isa<TensorType>(type))
    value = tensor::ExtractOp::create(
        builder, value, arith::ConstantIndexOp::create(builder, 0).getResult());
  else if (shape.empty())
    value = tensor::CollapseShapeOp::create(builder, value,
                                            ArrayRef<ReassociationIndices>());
  else
    value = builder.createOrFold<tensor::CastOp>(
        cast<ShapedType>(type).clone(element), value);
  if (element != declared)
    value = fromStored(builder, value, declared);
  argument.replaceAllUsesWith(value);
  return success();
}

LogicalResult Compiler::bindWeights() {
  if (options.numWeights == 0)
    return success();
  if (!SymbolTable::symbolKnownUseEmpty(function, *module))
    return function.emitError("cannot bind the arguments of a function that "
                              "the module calls");
  session.getContext()
      ->loadDialect<arith::ArithDialect, tensor::TensorDialect>();
  llvm::BitVector bound(names.size());
  for (const BraidWeight &weight :
       ArrayRef(options.weights, options.numWeights)) {
    unsigned index = llvm::find(names, weight.name) - names.begin();
    if (index == names.size())
      return function.emitError()
             << "there is no argument '" << weight.name
             << "' to bind; there are " << llvm::join(names, ", ");
    if (bound[index])
      return function.emitError() << "'" << weight.name << "' is bound twice";
    bound.set(index);
    if (failed(bind(function.getArgument(index), weight)))
      return failure();
  }
  for (int index = bound.find_last(); index >= 0;
       index = bound.find_prev(index))
    names.erase(names.begin() + index);
  return function.eraseArguments(bound);
}

json::Object Compiler::describe(const Signature &signature) {
  auto addOffsets = [&](json::Object &operand, Value offsets) {
    auto argument = dyn_cast<BlockArgument>(offsets);
    if (argument && argument.getOwner() == &function.front())
      operand["offsets"] = argument.getArgNumber();
  };
  json::Array inputs, outputs;
  for (BlockArgument argument : function.getArguments()) {
    unsigned index = argument.getArgNumber();
    json::Object input = describeParameter(signature.inputs[index]);
    input["name"] = names[index];
    input["scalar"] = !isa<ShapedType>(argument.getType());
    for (OpOperand &use : argument.getUses()) {
      Operation *user = use.getOwner();
      if ((isFromTensor(user) || isa<ToOffsetsOp, ToSpansOp>(user)) &&
          use.getOperandNumber() != 0 && isa<ShapedType>(argument.getType()))
        input["layout"] = true;
      else if (auto from = dyn_cast<FromOffsetsOp>(user))
        addOffsets(input, from.getOffsets());
    }
    inputs.push_back(std::move(input));
  }
  auto end = dyn_cast<func::ReturnOp>(function.front().getTerminator());
  for (auto [index, parameter] : llvm::enumerate(signature.outputs)) {
    json::Object output = describeParameter(parameter);
    if (index >= function.getNumResults())
      output["argument"] = *parameter.initialInput;
    else if (auto to = end ? end.getOperand(index).getDefiningOp<ToOffsetsOp>()
                           : nullptr)
      addOffsets(output, to.getOffsets());
    outputs.push_back(std::move(output));
  }
  return json::Object{{"name", json::fixUTF8(function.getName())},
                      {"inputs", std::move(inputs)},
                      {"outputs", std::move(outputs)},
                      {"weights", std::move(weights)}};
}

LogicalResult Compiler::lower() {
  remark::RemarkCategories categories;
  categories.passed = "braid-plan";
  categories.analysis = "braid-explain";
  if (failed(remark::enableOptimizationRemarks(
          *session.getContext(), std::make_unique<PlanRecorder>(remarks),
          std::make_unique<remark::RemarkEmittingPolicyAll>(), categories)))
    return failure();
  PipelineOptions pipeline;
  if (options.target)
    pipeline.target = options.target;
  pipeline.threads = options.threads;
  PassManager pm(session.getContext());
  buildCpuPipeline(pm, pipeline);
  return pm.run(*module);
}

/// Adds what `writeLibrary` and `braid.load` need to know.
LogicalResult Compiler::describeLibrary(const EntryPoint &entry,
                                        json::Object &description) {
  if (getGpu(*module))
    return emitError(UnknownLoc::get(session.getContext()),
                     "only code for a CPU can be exported; braid-compile "
                     "writes libraries for GPUs");
  auto machine = createTargetMachine(*module);
  if (failed(machine))
    return failure();
  std::string header;
  llvm::raw_string_ostream os(header);
  writeHeader(entry, os, names);
  ScopedDiagnosticHandler quiet(session.getContext(), [](Diagnostic &) {});
  description["library"] =
      json::Object{{"header", header},
                   {"entry", entry.name},
                   {"sizes", getSizesName(entry.name)},
                   {"triple", (*machine)->getTargetTriple().str()},
                   {"runs_here", succeeded(checkLoadable(*module))}};
  return success();
}

std::optional<std::string> Compiler::run(StringRef source, bool forLibrary) {
  StringRef path = options.fileName ? options.fileName : "<source>";
  module = loadModule(llvm::MemoryBuffer::getMemBufferCopy(source, path), path,
                      session.getContext());
  if (!module)
    return std::nullopt;
  FailureOr<func::FuncOp> selected = selectEntry(*module, options.entry);
  if (failed(selected) || failed(getSignature(*selected)))
    return std::nullopt;
  function = *selected;
  names = getArgumentNames(function, path, source);
  if (failed(bindWeights()))
    return std::nullopt;
  Signature signature = *getSignature(function);
  json::Object description = describe(signature);
  std::string entry = getEntryName("braid_", function.getName());
  listWeights(*module, resources);
  if (failed(lower()))
    return std::nullopt;
  llvm::StringMap<Recipe> recipes = takeRecipes(*module);
  if (failed(forLibrary ? describeLibrary({entry, signature}, description)
                        : checkLoadable(*module)))
    return std::nullopt;
  FailureOr<ObjectCode> code = emitObjects(*module);
  if (failed(code))
    return std::nullopt;

  description["remarks"] = std::move(remarks);
  std::string text;
  llvm::raw_string_ostream(text) << json::Value(std::move(description));
  Program program{text,
                  entry,
                  {code->objects.begin(), code->objects.end()},
                  std::move(code->globals),
                  {},
                  {}};
  for (const llvm::sys::OwningMemoryBlock &placeholder : placeholders) {
    int64_t &index = program.weights.emplace_back(-1);
    for (auto [position, global] : llvm::enumerate(program.globals)) {
      if (global.pattern.empty() || global.pattern.data() != placeholder.base())
        continue;
      global.pattern = {};
      index = static_cast<int64_t>(position);
    }
  }
  for (auto [position, global] : llvm::enumerate(program.globals))
    if (auto recipe = recipes.find(global.name); recipe != recipes.end())
      program.derived.emplace_back(position, recipe->second);
  return writeProgram(program);
}

std::optional<std::string> compileProgram(StringRef source,
                                          const BraidOptions &options,
                                          bool forLibrary,
                                          llvm::raw_ostream &messages) {
  auto isWhole = [](const BraidWeight &weight) {
    return weight.name && weight.layout.rank >= 0 &&
           (weight.layout.sizes || !weight.layout.rank);
  };
  if (options.threads < 0 || options.threads > runtime::kMaxThreads)
    messages << "error: threads must be from 0 to " << runtime::kMaxThreads;
  else if (llvm::any_of(options.reserved, [](void *field) { return field; }))
    messages << "error: the options' reserved fields must be null";
  else if (options.numWeights < 0 || (options.numWeights && !options.weights) ||
           !llvm::all_of(ArrayRef(options.weights, options.numWeights),
                         isWhole))
    messages << "error: each weight needs a name and sizes";
  else
    return Compiler(options, messages).run(source, forLibrary);
  return std::nullopt;
}

} // namespace braid::capi
