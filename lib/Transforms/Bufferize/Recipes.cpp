//===- Recipes.cpp - What a constant is made from -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Transforms/Bufferize/Recipes.h"

#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Weights.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"

using namespace mlir;

namespace braid {

constexpr StringLiteral kRecipesAttr = "braid.recipes";

void listWeights(ModuleOp module, ArrayRef<Attribute> weights) {
  Builder builder(module);
  module->setAttr(
      kWeightsName,
      builder.getArrayAttr(llvm::map_to_vector(weights, [&](Attribute weight) {
        return weight ? weight : builder.getUnitAttr();
      })));
}

llvm::StringMap<Recipe> takeRecipes(ModuleOp module) {
  llvm::StringMap<Recipe> recipes;
  module->removeAttr(kWeightsName);
  auto records =
      dyn_cast_if_present<DictionaryAttr>(module->removeAttr(kRecipesAttr));
  if (!records)
    return recipes;
  for (NamedAttribute record : records) {
    auto fields = cast<ArrayAttr>(record.getValue());
    Recipe &recipe = recipes[record.getName()];
    llvm::copy(cast<StringAttr>(fields[0]).getValue(), recipe.digest.begin());
    recipe.weights.assign(cast<DenseI64ArrayAttr>(fields[1]).asArrayRef());
  }
  return recipes;
}

/// Hashes one op. MLIR's own hashes rest on addresses, which differ from one
/// process to the next.
class RecipeBook::Hasher {
public:
  Hasher(RecipeBook &book, Operation *root) : book(book), root(root) {}

  Recipe run() {
    add(root);
    llvm::copy(hash.final(), recipe.digest.begin());
    return recipe;
  }

private:
  void addNumber(int64_t number) { addBytes(std::to_string(number)); }
  void addBytes(StringRef bytes) {
    hash.update(std::to_string(bytes.size()) + ":");
    hash.update(bytes);
  }
  template <typename Printable>
  void addText(Printable printable) {
    std::string text;
    llvm::raw_string_ostream(text) << printable;
    addBytes(text);
  }

  /// Another program may have the same weight under another number.
  void addWeight(int64_t weight) {
    if (!llvm::is_contained(recipe.weights, weight))
      recipe.weights.push_back(weight);
    addNumber(llvm::find(recipe.weights, weight) - recipe.weights.begin());
  }

  void add(Attribute attribute) {
    auto weight = book.weights.find(attribute);
    auto resource = dyn_cast<DenseResourceElementsAttr>(attribute);
    auto dense = dyn_cast<DenseIntOrFPElementsAttr>(attribute);
    addNumber(weight != book.weights.end());
    if (!resource && !dense)
      return addText(attribute);
    addText(cast<TypedAttr>(attribute).getType());
    if (weight != book.weights.end())
      return addWeight(weight->second);
    ArrayRef<char> data = dense ? dense.getRawData() : resource.getData();
    addBytes({data.data(), data.size()});
  }

  void define(Value value) {
    addText(value.getType());
    numbers.try_emplace(value, numbers.size());
  }

  void use(Value value) {
    Operation *source = value.getDefiningOp();
    if (!source || (root->isAncestor(source) && !isLiteral(source)))
      return addNumber(numbers.lookup(value));
    const Recipe &other = book.recipeOf(source);
    addBytes({other.digest.data(), other.digest.size()});
    addNumber(cast<OpResult>(value).getResultNumber());
    for (int64_t weight : other.weights)
      addWeight(weight);
  }

  /// Where these stand, and which of them are merged, is up to other ops.
  static bool isLiteral(Operation *op) {
    return op->hasTrait<OpTrait::ConstantLike>();
  }

  void add(Operation *op) {
    addBytes(op->getName().getStringRef());
    auto work = dyn_cast<WorkOp>(op);
    for (NamedAttribute attribute : op->getAttrDictionary()) {
      if (work && attribute.getName() == work.getSerialAttrName())
        continue;
      addBytes(attribute.getName());
      add(attribute.getValue());
    }
    addBytes("(");
    for (Value operand : op->getOperands())
      use(operand);
    for (Block *successor : op->getSuccessors())
      addNumber(std::distance(successor->getParent()->begin(),
                              successor->getIterator()));
    for (Region &region : op->getRegions()) {
      addBytes("{");
      for (Block &block : region) {
        addBytes("^");
        for (Value argument : block.getArguments())
          define(argument);
        for (Operation &inner : block)
          if (!isLiteral(&inner))
            add(&inner);
      }
    }
    addBytes(")");
    for (Value result : op->getResults())
      define(result);
  }

  RecipeBook &book;
  Operation *root;
  Recipe recipe;
  llvm::BLAKE3 hash;
  DenseMap<Value, int64_t> numbers;
};

RecipeBook::RecipeBook(ModuleOp module) : module(module) {
  if (auto listed = module->getAttrOfType<ArrayAttr>(kWeightsName))
    for (auto [number, weight] : llvm::enumerate(listed))
      if (isa<DenseResourceElementsAttr>(weight))
        weights[weight] = static_cast<int64_t>(number);
}

const Recipe &RecipeBook::recipeOf(Operation *op) {
  if (auto found = known.find(op); found != known.end())
    return found->second;
  Recipe recipe = Hasher(*this, op).run();
  return known[op] = std::move(recipe);
}

bool RecipeBook::add(StringRef global, Value value) {
  if (weights.empty())
    return false;
  const Recipe &recipe = recipeOf(value.getDefiningOp());
  if (recipe.weights.empty())
    return false;
  llvm::BLAKE3 hash;
  hash.update(StringRef(recipe.digest.data(), recipe.digest.size()));
  hash.update(std::to_string(cast<OpResult>(value).getResultNumber()));
  Builder builder(module);
  records.push_back(builder.getNamedAttr(
      global, builder.getArrayAttr(
                  {builder.getStringAttr(llvm::toStringRef(hash.final())),
                   builder.getDenseI64ArrayAttr(recipe.weights)})));
  return true;
}

void RecipeBook::write() {
  module->removeAttr(kRecipesAttr);
  if (!records.empty())
    module->setAttr(kRecipesAttr,
                    DictionaryAttr::get(module.getContext(), records));
}

} // namespace braid
