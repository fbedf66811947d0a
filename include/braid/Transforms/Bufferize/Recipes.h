//===- Recipes.h - What a constant is made from -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// If a module lists its weights, `--braid-hoist-constants` notes how each of
// its globals is made from them. Two programs that have the same recipe and are
// given the same weights can then keep the result in the same memory. Each of
// them still fills it, but stores nothing other than the final values.
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_BUFFERIZE_RECIPES_H
#define BRAID_TRANSFORMS_BUFFERIZE_RECIPES_H

#include "mlir/IR/BuiltinOps.h"

#include <array>
#include <unordered_map>

namespace braid {

struct Recipe {
  /// Covers all that decides the value, other than the weights' elements.
  std::array<char, 32> digest = {};
  /// The numbers of the weights that it reads.
  llvm::SmallVector<int64_t, 2> weights;
};

/// Notes on `module` that `weights`, which are resources, get their elements
/// only when it is loaded. A null one keeps its number.
void listWeights(mlir::ModuleOp module,
                 llvm::ArrayRef<mlir::Attribute> weights);

/// Removes the notes from `module`, and returns each global's recipe by name.
llvm::StringMap<Recipe> takeRecipes(mlir::ModuleOp module);

/// Works out the recipes of a module's globals.
class RecipeBook {
public:
  explicit RecipeBook(mlir::ModuleOp module);

  /// Records that `global` holds `value`, which comes from constants alone.
  /// Returns false, and records nothing, if no weight is among them.
  bool add(llvm::StringRef global, mlir::Value value);
  /// Leaves the records on the module, for `takeRecipes`.
  void write();

private:
  class Hasher;
  const Recipe &recipeOf(mlir::Operation *op);

  mlir::ModuleOp module;
  llvm::DenseMap<mlir::Attribute, int64_t> weights;
  std::unordered_map<mlir::Operation *, Recipe> known;
  llvm::SmallVector<mlir::NamedAttribute> records;
};

} // namespace braid

#endif // BRAID_TRANSFORMS_BUFFERIZE_RECIPES_H
