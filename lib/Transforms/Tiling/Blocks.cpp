//===- Blocks.cpp - Where a work item stands in loops and buffers ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Blocks.h"

#include "braid/Analysis/Extents.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace braid;
using model::LoopId;

SmallVector<int64_t, 4> braid::shapeOf(const model::Buffer &buffer) {
  SmallVector<int64_t, 4> shape = buffer.sizes;
  if (buffer.paired) {
    shape[*buffer.paired] /= 2;
    shape.push_back(2);
  }
  return shape;
}

Span Blocks::spanOf(LoopId loop) {
  if (const std::optional<Level> &level = levels[loop])
    return level->span;
  if (const std::optional<model::Index> &window = chain.loops[loop].window)
    return clip(spanOf(*window), extents[loop]);
  return {b.index(0), extents[loop]};
}

Span Blocks::spanOf(const model::Index &index) {
  Value offset = b.index(index.offset);
  for (model::Index::Term term : index.terms)
    offset = b.add(offset, b.mul(spanOf(term.loop).offset, b.index(term.step)));
  return {offset,
          buildSpan(b, index, [&](LoopId loop) { return spanOf(loop).size; })};
}

SmallVector<Span> Blocks::spansOf(const model::View &view) {
  return llvm::map_to_vector(
      view.indices, [&](const model::Index &index) { return spanOf(index); });
}

SmallVector<IndexBounds> Blocks::boundsOf(ArrayRef<LoopId> loops) {
  return llvm::map_to_vector(loops, [&](LoopId loop) {
    Span span = spanOf(loop);
    return IndexBounds{span.offset,
                       b.sub(b.add(span.offset, span.size), b.index(1))};
  });
}

Span Blocks::clip(Span span, Value size) {
  Value zero = b.index(0);
  Value begin = b.max(span.offset, zero);
  Value end = b.min(b.add(span.offset, span.size), size);
  return {begin, b.max(b.min(b.sub(end, begin), span.size), zero)};
}

void Blocks::enter(model::Tile tile, Value offset) {
  Span outer = spanOf(tile.loop);
  levels[tile.loop] = Level{
      {b.add(outer.offset, offset), b.tileSize(outer.size, offset, tile.size)},
      tile.size};
}

Value Blocks::sizeOf(model::TensorId tensor, unsigned dim) {
  if (std::optional<model::StageId> id = chain.tensors[tensor].producer)
    return extents[chain.stages[*id].loops[dim]];
  auto external = llvm::find_if(nest.buffers, [&](const model::Buffer &buffer) {
    return buffer.kind == model::Buffer::Kind::External &&
           buffer.tensor == tensor;
  });
  return b.createOrFold<memref::DimOp>(
      buffers[external - nest.buffers.begin()].memref, dim);
}

SmallVector<Value> Blocks::dynamicSizes(const model::Buffer &buffer,
                                        Operation *work) {
  OpBuilder::InsertionGuard guard(b);
  if (work)
    b.setInsertionPoint(work);
  SmallVector<Value> sizes;
  for (auto [dim, size] : llvm::zip_equal(buffer.dims, buffer.sizes)) {
    if (size != model::kDynamic)
      continue;
    sizes.push_back(buildSpan(b, dim, [&](LoopId loop) {
      const std::optional<Level> &level = levels[loop];
      return level && level->tile ? b.min(extents[loop], b.index(level->tile))
                                  : extents[loop];
    }));
  }
  return sizes;
}

void Blocks::moveToBlock(model::BufferId id) {
  buffers[id].origin =
      llvm::map_to_vector(nest.buffers[id].dims, [&](const model::Index &dim) {
        return spanOf(dim).offset;
      });
}

Value Blocks::slice(model::BufferId id, ArrayRef<Span> spans) {
  const model::Buffer &buffer = nest.buffers[id];
  const Binding &binding = buffers[id];
  SmallVector<Value> offsets, sizes;
  Value slab = buffer.slabs ? spanOf(buffer.slabs->loop).offset : Value();
  for (auto [dim, span] : llvm::enumerate(spans)) {
    Value offset = span.offset;
    if (buffer.kind == model::Buffer::Kind::Scratch)
      offset = b.sub(offset, binding.origin[dim]);
    if (buffer.kind == model::Buffer::Kind::Temporary)
      offset = b.sub(offset, b.index(buffer.dims[dim].offset));
    if (buffer.slabs && buffer.dims[dim].asLoop() == buffer.slabs->loop)
      slab = std::exchange(offset, b.index(0));
    offsets.push_back(offset);
    sizes.push_back(span.size);
  }
  if (buffer.paired) {
    auto halve = [&](Value x) { return b.div(x, b.index(2)); };
    offsets[*buffer.paired] = halve(offsets[*buffer.paired]);
    sizes[*buffer.paired] = b.mapChoices(sizes[*buffer.paired], halve);
    offsets.push_back(b.index(0));
    sizes.push_back(b.index(2));
  }
  SmallVector<int64_t> shape = llvm::map_to_vector(sizes, [](Value size) {
    return getConstantIntValue(size).value_or(ShapedType::kDynamic);
  });
  if (buffer.slabs) {
    offsets.insert(offsets.begin(), b.div(slab, b.index(buffer.slabs->size)));
    sizes.insert(sizes.begin(), b.index(1));
  }

  SmallVector<OpFoldResult> mixedOffsets = getAsOpFoldResult(offsets);
  // An empty slice may start past the end, which only static offsets must not.
  if (llvm::is_contained(shape, 0))
    mixedOffsets.assign(offsets.size(), b.getIndexAttr(0));
  SmallVector<OpFoldResult> mixedSizes = getAsOpFoldResult(sizes);
  SmallVector<OpFoldResult> strides(sizes.size(), b.getIndexAttr(1));
  MemRefType type = memref::SubViewOp::inferResultType(
      cast<MemRefType>(binding.memref.getType()), mixedOffsets, mixedSizes,
      strides);
  if (buffer.slabs) {
    auto [steps, start] = type.getStridesAndOffset();
    type =
        MemRefType::get(shape, type.getElementType(),
                        StridedLayoutAttr::get(b.getContext(), start,
                                               ArrayRef(steps).drop_front()));
  }
  return memref::SubViewOp::create(b, type, binding.memref, mixedOffsets,
                                   mixedSizes, strides);
}
