//===- Pipelines.h - The named pipelines, and registration ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_PIPELINES_PIPELINES_H
#define BRAID_PIPELINES_PIPELINES_H

#include "mlir/Pass/PassOptions.h"

#include <string>

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace braid {

struct PipelineOptions : mlir::PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{
      *this, "target", llvm::cl::init("host"),
      llvm::cl::desc("host, or an LLVM CPU name such as haswell")};
  Option<unsigned> threads{
      *this, "threads", llvm::cl::init(0),
      llvm::cl::desc("The threads to plan for; 0 means the target's number")};
  Option<std::string> provider{
      *this, "provider",
      llvm::cl::desc("Use this provider for every micro kernel")};
  Option<std::string> records{
      *this, "records",
      llvm::cl::desc("A file of schedules that braid-tune has measured")};
  Option<bool> tf32{
      *this, "tf32",
      llvm::cl::desc(
          "On a GPU, round f32 factors to TF32 and use the tensor cores")};
  Option<bool> winograd{
      *this, "winograd", llvm::cl::init(true),
      llvm::cl::desc("Allow Winograd's algorithm for 3x3 convolutions")};
  Option<bool> explain{*this, "explain", llvm::cl::desc("Print each plan")};
  Option<std::string> prefix{
      *this, "prefix", llvm::cl::init("braid_"),
      llvm::cl::desc("What the names of the C entry points start with")};
};

/// The CPU's pipeline for the GPU that is the target, or else for sm_90a. The
/// host's code ends in the LLVM dialect, and holds the kernels as PTX.
void buildGpuPipeline(mlir::OpPassManager &pm, const PipelineOptions &options);

/// From any step to the LLVM dialect, with C entry points. Every pass follows
/// the module's target, so this compiles for a GPU that is given, too.
void buildCpuPipeline(mlir::OpPassManager &pm, const PipelineOptions &options);

/// The first steps of that, which leave each chain with its schedule.
void buildPlanningPipeline(mlir::OpPassManager &pm,
                           const PipelineOptions &options);

/// From buffers and work ops to calls of the runtime, behind C entry points
/// whose names start with `prefix`.
void buildToRuntimePipeline(mlir::OpPassManager &pm, const std::string &prefix);

/// From upstream's dialects on buffers to the LLVM dialect.
void buildToLlvmPipeline(mlir::OpPassManager &pm);

/// As the CPU pipeline, but without forming, planning, tiling or vector code:
/// each op becomes a plain loop nest on one thread, with narrow accumulators
/// widened to f32.
void buildReferencePipeline(mlir::OpPassManager &pm,
                            const PipelineOptions &options);

/// From any step to upstream dialects, taking no further decision. This and the
/// next may also be nested on functions, whose module must then have a target.
void buildToLinalgPipeline(mlir::OpPassManager &pm);

/// From any step, through the remaining ones, to upstream's vector dialect.
void buildToVectorPipeline(mlir::OpPassManager &pm,
                           const PipelineOptions &options);

/// From any step, through the remaining ones, to upstream's gpu and nvvm
/// dialects, for the GPU that is the target, or else for sm_90a.
void buildToGpuPipeline(mlir::OpPassManager &pm,
                        const PipelineOptions &options);

/// All that a host has to call. Adds Braid's dialect, its transform ops, and
/// the upstream dialects and interfaces that they rely on to `registry`, and
/// registers Braid's passes and pipelines. Calling it again does no harm.
void registerBraid(mlir::DialectRegistry &registry);

/// `--braid-form-chains`: puts every op that computes in a chain.
void buildFormChainsPipeline(mlir::OpPassManager &pm);

/// `--braid-tile-residual`: takes the ops that are in no chain to work ops.
void buildTileResidualPipeline(mlir::OpPassManager &pm,
                               const PipelineOptions &options);

} // namespace braid

#endif // BRAID_PIPELINES_PIPELINES_H
