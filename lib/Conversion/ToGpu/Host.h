//===- Host.h - How the host's code reaches a GPU ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_CONVERSION_TOGPU_HOST_H
#define BRAID_LIB_CONVERSION_TOGPU_HOST_H

#include "../ToRuntime/RuntimeBuilder.h"

#include "braid/Dialect/Gpu.h"
#include "braid/Gpu/DeviceBuilder.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace braid {

/// Braid's runtime, or upstream's gpu dialect. Each method builds where
/// `builder` stands.
class GpuHost {
public:
  explicit GpuHost(RuntimeBuilder &builder) : builder(builder) {}
  virtual ~GpuHost() = default;

  /// Waits for the device, and reads an element of `buffer`.
  virtual mlir::Value read(mlir::Value buffer, mlir::Value position) = 0;
  /// The device's copy of a global.
  virtual mlir::Value upload(mlir::memref::GetGlobalOp global) = 0;
  virtual mlir::Value countProcessors() = 0;
  /// The kernel's parameter for `map`, whose operands the host has. It lasts
  /// until `launch` has passed it.
  virtual mlir::Value describe(DescribeOp map) = 0;
  /// The parameters of `kernel` are `maps`, then the status record if it has
  /// one, then `captured`. `number` counts the kernels.
  struct Launch {
    mlir::func::FuncOp kernel;
    int64_t number;
    mlir::Value blocks;
    LaunchAttr shape;
    device::Values maps, captured;
    bool hasStatus, mayClearStatus;
  };
  virtual void launch(const Launch &launch) = 0;

  RuntimeBuilder &builder;

protected:
  /// Memory on the host's stack, which `release` lets later launches reuse.
  mlir::Value allocate(mlir::Type type, int64_t count, unsigned alignment = 0);
  void release() { slotsInUse.clear(); }
  /// An array of `values`, which have one type.
  mlir::Value storeAll(mlir::ValueRange values);
  /// An array of `type`.
  mlir::Value storeAll(llvm::ArrayRef<int64_t> values, mlir::Type type);

private:
  using SlotKind = std::tuple<mlir::func::FuncOp, mlir::Type, int64_t>;
  llvm::DenseMap<SlotKind, device::Values> slots;
  llvm::DenseMap<SlotKind, size_t> slotsInUse;
};

/// Of a CUtensorMap.
constexpr int64_t kMapBytes = 128, kMapAlignment = 64;

/// Turns the work ops of `module` into kernels in a nested module, and calls of
/// Braid's runtime.
llvm::LogicalResult launchByRuntime(RuntimeBuilder &builder,
                                    mlir::ModuleOp module,
                                    const model::Gpu &gpu);

} // namespace braid

#endif // BRAID_LIB_CONVERSION_TOGPU_HOST_H
