//===- RuntimeHost.cpp - Launching kernels through Braid's runtime --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"

#include "braid/Runtime/Gpu.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

namespace {
class RuntimeHost : public GpuHost {
public:
  using GpuHost::GpuHost;

private:
  Value read(Value buffer, Value position) override;
  Value upload(memref::GetGlobalOp global) override;
  Value countProcessors() override {
    return builder.call("braidRtGpuProcessors", builder.getIndexType(), {});
  }
  Value describe(DescribeOp map) override;
  void launch(const Launch &launch) override;
};
} // namespace

Value RuntimeHost::read(Value buffer, Value position) {
  Type type = getElementTypeOrSelf(buffer),
       stored = builder.types.convertType(type);
  Value copy = allocate(stored, 1);
  Value source = LLVM::GEPOp::create(
      builder, builder.getPointerType(), stored, builder.toPointer(buffer),
      ValueRange(builder.convert(position, builder.getI64Type())));
  builder.call("braidRtGpuRead", nullptr,
               {copy, source, builder.getInteger(getStoredBytes(type))});
  return builder.convert(LLVM::LoadOp::create(builder, stored, copy), type);
}

Value RuntimeHost::upload(memref::GetGlobalOp global) {
  Value original = builder.toPointer(builder.clone(*global)->getResult(0));
  Value copy = builder.call("braidRtGpuGlobal", builder.getPointerType(),
                            {original, builder.getBytes(global.getType(), {})});
  return builder.toBuffer(copy, global.getType(), {});
}

Value RuntimeHost::describe(DescribeOp map) {
  Value result = allocate(builder.getI8Type(), kMapBytes, kMapAlignment);
  builder.call("braidRtGpuDescribe", nullptr,
               {result, builder.toPointer(map.getBuffer()),
                builder.getInteger(map.getBox().size()),
                storeAll(map.getSizes()), storeAll(map.getStrides()),
                storeAll(map.getBox(), builder.getI64Type()),
                storeAll(map.getSteps(), builder.getI64Type()),
                builder.getInteger(map.getSwizzle())});
  return result;
}

void RuntimeHost::launch(const Launch &launch) {
  Values parameters = launch.maps, scalars;
  if (launch.mayClearStatus)
    scalars.push_back(
        builder.call("braidRtGpuClaimStatus", builder.getI64Type(), {}));
  if (launch.hasStatus)
    scalars.push_back(
        builder.call("braidRtGpuStatus", builder.getPointerType(), {}));
  for (Value value : launch.captured) {
    auto type = dyn_cast<MemRefType>(value.getType());
    if (!type)
      scalars.push_back(value);
    else
      MemRefDescriptor::unpack(
          builder, builder.getLoc(),
          builder.convert(value, builder.types.convertType(type)), type,
          scalars);
  }
  for (Value scalar : scalars)
    parameters.push_back(storeAll(scalar));
  builder.call("braidRtGpuLaunch", nullptr,
               {builder.getInteger(launch.number), launch.blocks,
                builder.getInteger(launch.shape.getThreads()),
                builder.getInteger(launch.shape.getShared()),
                storeAll(parameters)});
  release();
}

LogicalResult braid::launchByRuntime(RuntimeBuilder &builder, ModuleOp module,
                                     const model::Gpu &gpu) {
  RuntimeHost host(builder);
  FailureOr<DeviceCounts> counts = offload(host, module, gpu);
  if (failed(counts))
    return failure();
  builder
      .addGlobal(kProgramName,
                 LLVM::LLVMArrayType::get(builder.getI8Type(),
                                          sizeof(runtime::GpuProgram)),
                 Attribute(), /*isConstant=*/false)
      .setLinkage(LLVM::Linkage::External);
  return outlineKernels(host, module, *counts, /*forRuntime=*/true);
}
