//===- Entries.h - The DLTI entries of a device -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TARGET_ENTRIES_H
#define BRAID_LIB_TARGET_ENTRIES_H

#include "mlir/Dialect/DLTI/DLTI.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace braid {

/// Each returns what the value should have been, or null if it is.
const char *decode(mlir::Attribute value, std::string &field);
const char *decode(mlir::Attribute value, bool &field);
const char *decode(mlir::Attribute value, int64_t &field);
const char *decode(mlir::Attribute value, double &field);

mlir::Attribute encode(mlir::Builder &builder, const std::string &field);
mlir::Attribute encode(mlir::Builder &builder, bool field);
mlir::Attribute encode(mlir::Builder &builder, int64_t field);
mlir::Attribute encode(mlir::Builder &builder, double field);

bool hasKey(mlir::DataLayoutEntryInterface entry, llvm::StringRef key);

/// The entries of the device `name`.
mlir::DataLayoutEntryListRef getEntries(mlir::ModuleOp module,
                                        llvm::StringRef name);

/// Replaces them, keeping the other devices.
void setEntries(mlir::ModuleOp module, llvm::StringRef name,
                mlir::DataLayoutEntryListRef entries);

/// Null if there is none.
mlir::Attribute getEntry(mlir::ModuleOp module, llvm::StringRef device,
                         llvm::StringRef key);

} // namespace braid

#endif // BRAID_LIB_TARGET_ENTRIES_H
