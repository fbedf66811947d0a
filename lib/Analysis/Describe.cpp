//===- Describe.cpp - Chains and kernels in words -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Describe.h"

#include "braid/Dialect/Ragged.h"
#include "braid/Model/Cost.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <map>

using namespace mlir;
using namespace braid;
using model::Step;
namespace json = llvm::json;

constexpr StringLiteral kNoteName = "braid.kernel";

std::string braid::describeLocation(Location location) {
  if (auto file = location->findInstanceOf<FileLineColLoc>())
    return llvm::formatv("{0}:{1}:{2}",
                         llvm::sys::path::filename(file.getFilename()),
                         file.getLine(), file.getColumn());
  auto name = location->findInstanceOf<NameLoc>();
  return name ? name.getName().str() : "<unknown>";
}

/// With both its name and its place, if it has both.
static std::string describeSource(Location location) {
  std::string text = describeLocation(location);
  if (auto name = location->findInstanceOf<NameLoc>();
      name && name.getName() != text)
    text = name.getName().str() + " at " + text;
  return json::fixUTF8(text);
}

std::string braid::describeStages(const model::Chain &chain) {
  static constexpr StringRef kNames[] = {"product", "pointwise", "softmax",
                                         "reduction"};
  SmallVector<StringRef> names;
  for (const model::Stage &stage : chain.stages)
    names.push_back(kNames[static_cast<size_t>(stage.kind)]);
  return llvm::join(names, ", ");
}

static void walk(ArrayRef<Step> steps, function_ref<void(const Step &)> visit) {
  for (const Step &step : steps) {
    visit(step);
    walk(step.body, visit);
    walk(step.decoding, visit);
  }
}

namespace {
/// `factor` times the extents of some dynamic loops.
struct Term {
  double factor = 1;
  SmallVector<model::LoopId> loops = {};

  void multiply(const model::Chain &chain, model::LoopId loop) {
    if (chain.loops[loop].extent == model::kDynamic)
      loops.push_back(loop);
    else
      factor *= chain.loops[loop].extent;
  }
  void addTo(json::Array &terms) const {
    terms.push_back(
        json::Object{{"factor", factor}, {"loops", json::Array(loops)}});
  }
};

/// What one phase does, as far as its source asks for it.
struct PhaseSummary {
  PhaseSummary(const model::Chain &chain, const model::Nest &nest,
               const model::Phase &phase);

  std::string kind;
  json::Array flops, bytes;
  /// Whether all its products multiply bf16.
  bool isNarrow = true;
};
} // namespace

/// The bytes that `view` covers over the whole chain. Where a window slides
/// along a dynamic loop, its overhang is left out.
static Term countBytes(const model::Chain &chain, const model::Buffer &buffer,
                       const model::View &view) {
  Term bytes{static_cast<double>(buffer.element.bytes())};
  for (auto [dim, index] : llvm::enumerate(view.indices)) {
    auto *dynamic = llvm::find_if(index.terms, [&](model::Index::Term term) {
      return chain.loops[term.loop].extent == model::kDynamic;
    });
    if (dynamic != index.terms.end()) {
      bytes.multiply(chain, dynamic->loop);
      continue;
    }
    double span = 1, values = 1;
    for (auto [loop, step] : index.terms) {
      span += (chain.loops[loop].extent - 1.0) * step;
      values *= chain.loops[loop].extent;
    }
    if (buffer.kind == model::Buffer::Kind::External &&
        buffer.sizes[dim] != model::kDynamic)
      values = std::min<double>(values, buffer.sizes[dim]);
    bytes.factor *= std::max(0.0, std::min(span, values));
  }
  return bytes;
}

PhaseSummary::PhaseSummary(const model::Chain &chain, const model::Nest &nest,
                           const model::Phase &phase) {
  llvm::SmallSetVector<model::StageId, 4> products;
  std::map<model::BufferId, Term> touched;
  bool computes = false, merges = false, skips = false;
  auto touch = [&](model::BufferId id, const model::View &view) {
    if (nest.buffers[id].kind != model::Buffer::Kind::Scratch)
      touched.try_emplace(id, countBytes(chain, nest.buffers[id], view));
  };
  walk(phase.steps, [&](const Step &step) {
    skips |= step.skipIfMasked.has_value();
    if (step.kind == Step::Kind::Loop)
      return;
    if (step.kind == Step::Kind::Product)
      products.insert(step.stage);
    merges |= step.kind == Step::Kind::Merge;
    computes |= llvm::is_contained({Step::Kind::Product, Step::Kind::Map,
                                    Step::Kind::Reduce, Step::Kind::Softmax},
                                   step.kind);
    for (const model::View &input : step.inputs)
      touch(input.buffer, input);
    touch(step.output.buffer, step.output);
    for (model::BufferId sibling : step.siblings)
      touch(sibling, step.output);
  });
  kind = merges && products.empty()            ? "merge"
         : computes || nest.phases.size() == 1 ? describeStages(chain)
                                               : "pack";
  for (const auto &entry : touched)
    entry.second.addTo(bytes);
  for (model::StageId id : products) {
    const model::Stage &stage = chain.stages[id];
    // A mask that skips blocks is taken for a triangle.
    Term term{skips ? 1.0 : 2.0};
    for (model::LoopId loop :
         llvm::concat<const model::LoopId>(stage.loops, stage.reductions))
      term.multiply(chain, loop);
    term.addTo(flops);
    for (const model::Access &input : stage.inputs)
      isNarrow &= chain.tensors[input.tensor].element.kind ==
                  model::Element::Kind::BFloat;
  }
}

/// For each dynamic loop that has one, the place of its extent among the
/// dynamic sizes of the operands of `work`.
static DenseMap<model::LoopId, int64_t>
findExtents(WorkOp work, ArrayRef<model::BufferId> buffers,
            const AnalyzedChain &analyzed, const model::Nest &nest) {
  const model::Chain &chain = analyzed.chain;
  DenseMap<model::LoopId, int64_t> places;
  int64_t first = 0;
  for (auto [id, operand] :
       llvm::zip_equal(buffers, work->getOperands().drop_front())) {
    auto type = cast<ShapedType>(operand.getType());
    int64_t start = std::exchange(first, first + type.getNumDynamicDims());
    if (nest.buffers[id].kind != model::Buffer::Kind::External)
      continue;
    model::TensorId tensor = *nest.buffers[id].tensor;
    auto add = [&](std::optional<model::LoopId> loop, size_t dim) {
      if (loop && type.isDynamicDim(dim))
        places.try_emplace(*loop, start + type.getDynamicDimIndex(dim));
    };
    for (const model::Stage &stage : chain.stages) {
      if (stage.result == tensor)
        for (auto [dim, loop] : llvm::enumerate(stage.loops))
          add(loop, dim);
      // An operand may be more than the slice that the chain reads of it.
      for (const model::Access &input : stage.inputs)
        if (input.tensor == tensor && operand == analyzed.tensors[tensor] &&
            !input.indirect && !input.padded)
          for (auto [dim, index] : llvm::enumerate(input.indices))
            add(index.asLoop(), dim);
    }
  }
  return places;
}

/// The limits of one core, and the levels of memory that can feed it.
static json::Object describeRoofs(const model::Chain &chain, bool isNarrow,
                                  const model::Machine &machine) {
  json::Array levels;
  for (auto [level, cache] : llvm::enumerate(machine.caches))
    levels.push_back(
        json::Object{{"name", "L" + std::to_string(level + 1)},
                     {"bytes", cache.bytes},
                     {"shared", cache.shared},
                     {"rate", cache.bytesPerCycle * machine.gigahertz}});
  levels.push_back(
      json::Object{{"name", "memory"},
                   {"rate", machine.memoryBytesPerCycle * machine.gigahertz}});
  int64_t products =
      machine.vectorBytes / chain.element.bytes() *
      (!chain.element.isFloat()              ? (machine.byteDotProducts ? 4 : 1)
       : isNarrow && machine.bf16DotProducts ? 2
                                             : 1);
  return json::Object{
      {"peak", 2 * machine.fmasPerCycle * products * machine.gigahertz},
      {"levels", std::move(levels)}};
}

/// What phase `index` adds to the predicted time of those before it.
static double predictNanoseconds(const model::Chain &chain,
                                 const model::Schedule &schedule,
                                 model::Nest nest, size_t index,
                                 const model::Machine &machine) {
  model::Chain sized = model::withNominalSizes(chain, model::Nominal::Long);
  auto priceFirst = [&](size_t count) {
    nest.phases.resize(count);
    return count ? model::estimateCost(sized, schedule, nest, machine).cycles
                 : 0;
  };
  double with = priceFirst(index + 1);
  return (with - priceFirst(index)) / machine.gigahertz;
}

void braid::noteKernel(WorkOp work, ArrayRef<model::BufferId> buffers,
                       const AnalyzedChain &analyzed,
                       const model::Schedule &schedule, const model::Nest &nest,
                       size_t index, const model::Machine &machine) {
  const model::Chain &chain = analyzed.chain;
  PhaseSummary summary(chain, nest, nest.phases[index]);
  SmallVector<std::string> sources;
  for (Operation *stage : analyzed.stages)
    if (std::string source = describeSource(stage->getLoc());
        !llvm::is_contained(sources, source))
      sources.push_back(std::move(source));
  json::Object note{{"kind", summary.kind},
                    {"sources", json::Array(sources)},
                    {"phase", index}};

  // One work op will run all segments, whose sizes are data.
  bool isRagged = work->getParentOfType<RaggedMapOp>();
  DenseMap<model::LoopId, int64_t> places;
  if (!isRagged)
    places = findExtents(work, buffers, analyzed, nest);
  json::Array loops;
  bool isStatic = true;
  for (auto [id, loop] : llvm::enumerate(chain.loops)) {
    json::Object described{{"name", json::fixUTF8(loop.name)}};
    isStatic &= loop.extent != model::kDynamic;
    if (loop.extent != model::kDynamic)
      described["extent"] = loop.extent;
    else if (auto place = places.find(id); place != places.end())
      described["size"] = place->second;
    loops.push_back(std::move(described));
  }
  note["loops"] = std::move(loops);
  if (!isRagged) {
    note["flops"] = std::move(summary.flops);
    note["bytes"] = std::move(summary.bytes);
    note["roofs"] = describeRoofs(chain, summary.isNarrow, machine);
    if (isStatic && !work.getConstant())
      note["predicted"] =
          predictNanoseconds(chain, schedule, nest, index, machine);
  }

  Builder builder(work);
  std::string text = llvm::formatv("{0}", json::Value(std::move(note)));
  work->setLoc(builder.getFusedLoc(
      work.getLoc(), builder.getDictionaryAttr(builder.getNamedAttr(
                         kNoteName, builder.getStringAttr(text)))));
}

json::Object braid::getKernelNote(WorkOp work) {
  json::Object note;
  auto fused = dyn_cast<FusedLocWith<DictionaryAttr>>(work.getLoc());
  if (auto text =
          fused ? fused.getMetadata().getAs<StringAttr>(kNoteName) : nullptr)
    if (std::optional<json::Value> parsed =
            llvm::expectedToOptional(json::parse(text));
        parsed && parsed->getAsObject())
      note = std::move(*parsed->getAsObject());
  note["source"] = describeSource(work.getLoc());
  return note;
}

void braid::eraseKernelNotes(Operation *root) {
  AttrTypeReplacer replacer;
  replacer.addReplacement([](FusedLoc fused) -> std::optional<Attribute> {
    auto metadata = dyn_cast_if_present<DictionaryAttr>(fused.getMetadata());
    if (!metadata || !metadata.contains(kNoteName))
      return std::nullopt;
    return LocationAttr(
        FusedLoc::get(fused.getContext(), fused.getLocations()));
  });
  replacer.recursivelyReplaceElementsIn(root, /*replaceAttrs=*/false,
                                        /*replaceLocs=*/true);
}
