//===- VectorKernel.cpp - The vector provider, to the planner -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Ukernels/VectorKernel.h"

#include "braid/Ukernels/RegisterTile.h"

#include "llvm/Support/MathExtras.h"

using namespace braid;
using namespace braid::model;

/// An epilogue is repeated for each sum of each register tile, and has few
/// registers left to work in; a longer one runs as a pass of its own.
constexpr int64_t kLongestEpilogue = 10;

/// Whether a product keeps its operands in bf16, for the target's dot products.
static bool multipliesPairs(const ProductForm &form, const Machine &machine) {
  const Chain &chain = form.chain;
  LoopId depth = form.stage.reductions.back();
  if (!machine.bf16DotProducts || chain.element.bits != 32 || form.isDot() ||
      chain.loops[depth].extent == 1 ||
      form.givesVectors(0) == form.givesVectors(1))
    return false;
  for (auto [operand, input] : llvm::enumerate(form.stage.inputs)) {
    const Tensor &tensor = form.tensorOf(operand);
    if (tensor.element.kind != Element::Kind::BFloat ||
        (tensor.producer &&
         chain.stages[*tensor.producer].kind == Stage::Kind::Product))
      return false;
    if (form.givesVectors(operand)
            ? form.schedule.rows && input.moves(*form.schedule.rows)
            : llvm::none_of(input.indices, [&](const Index &index) {
                return index.stepOf(depth) == 1;
              }))
      return false;
  }
  return true;
}

OperandLayout VectorKernel::layoutOf(const ProductForm &form, unsigned operand,
                                     const Machine &machine) const {
  Element element = form.tensorOf(operand).element;
  // A vector of narrow weights is widened as it is loaded.
  if (!multipliesPairs(form, machine))
    return form.tensorOf(operand).constant && form.givesVectors(operand)
               ? OperandLayout{element, form.schedule.lanes}
               : ProductKernel::layoutOf(form, operand, machine);
  // The two scalars of a pair must be neighbours.
  if (!form.givesVectors(operand))
    return {element, form.stage.reductions.back()};
  return {element, form.schedule.lanes, /*slab=*/0, /*pairs=*/true};
}

BlockPrice VectorKernel::price(const ProductBlock &block,
                               const Machine &machine) const {
  if (block.dot) {
    int64_t vectors = llvm::divideCeilSigned(block.innerDepth, block.lanes) *
                      (block.depth / block.innerDepth);
    return {dotProductCycles(machine, block.rows, block.columns, vectors),
            chooseDotTile(machine, block.rows)};
  }
  OuterProducts outer(block);
  outer.pairs = machine.bf16DotProducts &&
                llvm::all_of(block.elements, [](Element element) {
                  return element.kind == Element::Kind::BFloat;
                });
  if (limit.rows || limit.vectors)
    outer.limit = limit;
  Split split = splitBlock(machine, outer);
  return {split.cycles, findMainTile(machine, outer, split)};
}

bool VectorKernel::takesEpilogue(const ProductForm &form,
                                 const Stage &stage) const {
  // Dot products end as scalars, on which an epilogue would be slow.
  return !form.isDot() && stage.body.vectorizes && !stage.body.callsMath &&
         stage.body.length <= kLongestEpilogue;
}

bool VectorKernel::takesDecoding(const ProductForm &, int64_t uses,
                                 const Machine &machine) const {
  // One tile holds all the rows, and leaves registers to decode in.
  return uses <= machine.vectorRegisters / 8;
}

int64_t VectorKernel::chooseSlab(int64_t columns, int64_t lanes,
                                 const Machine &machine) const {
  return model::chooseSlab(machine, columns, lanes);
}

bool VectorKernel::fetchesNextColumns(const ProductBlock &block, int64_t pitch,
                                      double bytes,
                                      const Machine &machine) const {
  return fetchesNextStrip(machine, block, pitch, bytes);
}

bool VectorKernel::fetchesNextRows(int64_t pitch, double bytes,
                                   const Machine &machine) const {
  return model::fetchesNextRows(machine, pitch, bytes);
}

int64_t VectorKernel::widestLimit(const Machine &machine) const {
  return widestTile(machine) - 2;
}
