//===- Common.cpp - What braid-run and braid-compile share ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Common.h"

#include "braid/Execution/Config.h"
#include "braid/Pipelines/Pipelines.h"
#include "braid/Runtime/Runtime.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
namespace cl = llvm::cl;

namespace braid {

/// Takes `name` from the option of LLVM's own that has it.
static StringRef claim(StringRef name) {
  if (cl::Option *other = cl::getRegisteredOptions().lookup(name))
    other->removeArgument();
  return name;
}

CommonOptions::CommonOptions()
    : file(cl::Positional, cl::Required, cl::desc("FILE"), shown),
      target("target", cl::value_desc("NAME"), cl::init("host"), shown,
             cl::desc("host (default), an LLVM CPU name such as haswell, sm_80 "
                      "or sm_90a")),
      provider("provider", cl::value_desc("NAME"), shown,
               cl::desc("Implement the micro kernels with vector, linalg or "
                        "call:FUNCTION; on a GPU, with wgmma, mma or fma")),
      records("records", cl::value_desc("FILE"), shown,
              cl::desc("Use the schedules that braid-tune has recorded")),
      linkPaths("link", cl::value_desc("FILE"), shown,
                cl::desc("An object, shared library or bitcode to link in")),
      threads(claim("threads"), cl::value_desc("N"), shown,
              cl::desc("The number of threads (default: the target's)")),
      explain("explain", cl::desc("Print the plan"), shown),
      tf32("tf32", cl::desc("On a GPU, multiply f32 as TF32"), shown),
      winograd(
          "winograd", cl::init(true), shown,
          cl::desc("=false keeps 3x3 convolutions from Winograd's algorithm")) {
}

LogicalResult CommonOptions::parse(int argc, char **argv, StringRef overview) {
  registerAsmPrinterCLOptions();
  registerMLIRContextCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  cl::HideUnrelatedOptions(category);
  cl::AddExtraVersionPrinter([](llvm::raw_ostream &os) {
    os << "Braid version " << kVersion << "\n";
  });
  cl::ParseCommandLineOptions(argc, argv, overview);
  if (threads > runtime::kMaxThreads ||
      (threads.getNumOccurrences() && threads == 0))
    return reject("--threads must be from 1 to " + Twine(runtime::kMaxThreads));
  for (const std::string &path : linkPaths)
    if (failed(report(Link::open(path).moveInto(links.emplace_back()))))
      return failure();
  return success();
}

void CommonOptions::fill(PipelineOptions &options) const {
  options.target = target.getValue();
  options.threads = threads.getValue();
  options.provider = provider.getValue();
  options.explain = explain.getValue();
  options.tf32 = tf32.getValue();
  options.winograd = winograd.getValue();
  options.records = records.getValue();
}

LogicalResult CommonOptions::lower(ModuleOp module, StringRef prefix,
                                   bool isReference) const {
  PipelineOptions options;
  fill(options);
  options.prefix = prefix.str();
  PassManager pm(module.getContext());
  (isReference ? buildReferencePipeline : buildCpuPipeline)(pm, options);
  if (failed(applyPassManagerCLOptions(pm)))
    return failure();
  applyDefaultTimingPassManagerCLOptions(pm);
  return pm.run(module);
}

LogicalResult report(llvm::Error error) {
  return error ? reject(toString(std::move(error))) : success();
}

LogicalResult reject(const Twine &problem) {
  llvm::WithColor::error() << problem << "\n";
  return failure();
}

} // namespace braid
