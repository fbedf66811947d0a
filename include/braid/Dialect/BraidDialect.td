//===- BraidDialect.td - The braid dialect -----------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_BRAIDDIALECT_TD
#define BRAID_DIALECT_BRAIDDIALECT_TD

include "mlir/IR/OpBase.td"

def Braid_Dialect : Dialect {
  let name = "braid";
  let cppNamespace = "::braid";
  let summary = "Chains of contractions, their schedules and micro kernels";
  let description = [{
    A `braid.chain` groups linalg ops that share loops, and a `#braid.schedule`
    says how to block them. Tiling turns the two into `braid.work`, whose
    innermost blocks become `braid.ukernel` ops for a provider to expand. A
    `braid.ragged.map` runs such code on each segment of a ragged batch.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::tensor::TensorDialect"
  ];
  let extraClassDeclaration = [{
    void registerAttributes();
    void registerGpuOps();
    void registerRagged();
    void registerUkernelOps();
  }];
}

class Braid_Op<string mnemonic, list<Trait> traits = []>
    : Op<Braid_Dialect, mnemonic, traits>;

#endif // BRAID_DIALECT_BRAIDDIALECT_TD
