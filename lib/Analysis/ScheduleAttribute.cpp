//===- ScheduleAttribute.cpp - Schedules to and from IR -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Model/Solver.h"

using namespace mlir;
using namespace braid;

static_assert(int(Packing::Block) == int(model::Packing::Block) &&
              int(Packing::Whole) == int(model::Packing::Whole) &&
              int(Packing::Panel) == int(model::Packing::Panel));

/// The provider by which a GPU's schedule tells its block.
static Attribute describeBlock(MLIRContext *context,
                               const model::BlockSchedule &block) {
  if (block.engine == model::Engine::Wgmma)
    return WgmmaProviderAttr::get(context, block.stages,
                                  block.rowWarps / model::kGroupWarps,
                                  block.cluster, block.alternates);
  if (block.engine == model::Engine::Fma)
    return FmaProviderAttr::get(context, block.rowWarps, block.columnWarps,
                                block.stages);
  return MmaProviderAttr::get(context, block.rowWarps, block.columnWarps,
                              block.stages,
                              block.engine == model::Engine::Tf32);
}

/// The reverse. Any other provider leaves all but its engine to the planner.
static std::optional<model::BlockSchedule> readBlock(Attribute attribute) {
  auto provider = dyn_cast_if_present<Provider>(attribute);
  std::optional<model::Engine> engine =
      provider ? provider.getEngine() : std::nullopt;
  if (!engine)
    return std::nullopt;
  if (auto own = dyn_cast<WgmmaProviderAttr>(attribute))
    return {{*engine, own.getGroups() * model::kGroupWarps, 1, own.getStages(),
             own.getCluster(), own.getAlternate()}};
  if (auto own = dyn_cast<MmaProviderAttr>(attribute))
    return {
        {*engine, own.getRowWarps(), own.getColumnWarps(), own.getStages()}};
  if (auto own = dyn_cast<FmaProviderAttr>(attribute))
    return {
        {*engine, own.getRowWarps(), own.getColumnWarps(), own.getStages()}};
  return {{*engine}};
}

bool braid::hasBlockSettings(Attribute provider) {
  std::optional<model::BlockSchedule> block = readBlock(provider);
  return block &&
         (block->rowWarps || block->stages || block->cluster > 1 ||
          block->alternates ||
          (block->engine != model::Engine::Wgmma && block->columnWarps));
}

/// Whether some loop of a product that has several trips is in no level.
static bool leavesLoopsOut(const model::Chain &chain,
                           const model::Schedule &schedule) {
  llvm::SmallBitVector named(chain.loops.size());
  for (model::Tile tile : schedule.parallel)
    named.set(tile.loop);
  for (const model::ProductSchedule &product : schedule.products)
    for (model::Tile tile : product.nest)
      named.set(tile.loop);
  return llvm::any_of(llvm::enumerate(chain.loops), [&](auto loop) {
    return !named[loop.index()] && loop.value().extent != 1 &&
           !loop.value().window;
  });
}

/// Fills in the block of `schedule`. One of version 1 may tile several loops
/// under one name, or name no columns; its provider then gets a new plan.
static LogicalResult completeForGpu(const AnalyzedChain &analyzed,
                                    model::Machine machine,
                                    model::Schedule &schedule) {
  ChainOp op = analyzed.op;
  auto reject = [&](const Twine &reason) {
    return emitError(op.getLoc(), "this schedule cannot run on ")
           << machine.gpu->chip << ": " << reason;
  };
  if (schedule.products.empty())
    return success();
  Attribute provider = op.getScheduleAttr().getProducts().back().getProvider();
  std::optional<model::BlockSchedule> block = readBlock(provider);
  if (!block)
    return reject("the last product's provider must be #braid.wgmma, "
                  "#braid.mma or another for a GPU; "
                  "remove the schedule to have the chain planned again");
  schedule.block = *block;
  auto completed = model::completeSchedule(analyzed.chain, schedule, machine);
  const auto *illegal = std::get_if<model::Illegal>(&completed);
  if (!illegal) {
    schedule = std::get<model::Schedule>(completed);
    return success();
  }
  machine.gpu->engine = block->engine;
  if (leavesLoopsOut(analyzed.chain, schedule) &&
      (block->engine != model::Engine::Wgmma || machine.gpu->hasWgmma()))
    if (auto plan = model::solve(analyzed.chain, machine);
        std::holds_alternative<model::Plan>(plan)) {
      emitRemark(op.getLoc()) << "planned again, as the schedule leaves loops "
                                 "out and cannot run as it is: "
                              << illegal->message;
      schedule = std::get<model::Plan>(plan).schedule;
      setSchedule(analyzed, schedule, provider);
      return success();
    }
  return reject(illegal->message);
}

void braid::setSchedule(const AnalyzedChain &analyzed,
                        const model::Schedule &schedule, Attribute provider) {
  ChainOp op = analyzed.op;
  Builder builder(op);
  MLIRContext *context = op.getContext();
  auto name = [&](model::LoopId loop) {
    return builder.getStringAttr(analyzed.chain.loops[loop].name);
  };
  auto tiles = [&](ArrayRef<model::Tile> levels) {
    return llvm::map_to_vector(levels, [&](model::Tile tile) {
      return TileAttr::get(context, name(tile.loop), tile.size);
    });
  };

  SmallVector<Attribute> loops;
  // Most loops belong to a product, whose iterators then name them all.
  bool namesAll = schedule.products.empty() ||
                  analyzed.chain.has(model::Stage::Kind::Reduction);
  for (auto [stage, iterators] :
       llvm::zip_equal(analyzed.chain.stages, analyzed.iterators))
    if (namesAll || stage.kind == model::Stage::Kind::Product)
      loops.push_back(builder.getArrayAttr(
          llvm::map_to_vector(iterators, [&](model::LoopId loop) -> Attribute {
            return name(loop);
          })));
  SmallVector<ProductAttr> products;
  bool onGpu = schedule.block.stages != 0;
  if (onGpu &&
      (!provider ||
       isa<WgmmaProviderAttr, MmaProviderAttr, FmaProviderAttr>(provider)))
    provider = describeBlock(context, schedule.block);
  for (const model::ProductSchedule &product : schedule.products) {
    products.push_back(ProductAttr::get(
        context, tiles(product.nest), name(product.lanes),
        product.rows ? name(*product.rows) : StringAttr(),
        Packing(product.packing[0]), Packing(product.packing[1]),
        product.keepHalo,
        product.mostRows || product.mostVectors
            ? VectorProviderAttr::get(context, product.mostRows,
                                      product.mostVectors)
        : onGpu && &product != &schedule.products.back() ? Attribute()
                                                         : provider));
  }
  op.setLoopsAttr(builder.getArrayAttr(loops));
  op.setScheduleAttr(ScheduleAttr::get(
      context, tiles(schedule.parallel), products, schedule.serial,
      llvm::map_to_vector(schedule.lanes, name)));
}

FailureOr<std::pair<model::Schedule, model::Nest>>
braid::getSchedule(const AnalyzedChain &analyzed,
                   const model::Machine &machine) {
  ChainOp op = analyzed.op;
  ArrayRef<model::Loop> loops = analyzed.chain.loops;
  StringAttr unknown;
  auto find = [&](StringAttr name) -> model::LoopId {
    const auto *loop = llvm::find_if(loops, [&](const model::Loop &candidate) {
      return candidate.name == name.getValue();
    });
    if (loop == loops.end())
      unknown = name;
    return loop - loops.begin();
  };
  auto tiles = [&](ArrayRef<TileAttr> levels) {
    return llvm::map_to_vector<4>(levels, [&](TileAttr tile) {
      return model::Tile{find(tile.getLoop()), tile.getSize()};
    });
  };

  ScheduleAttr attr = op.getScheduleAttr();
  model::Schedule schedule{tiles(attr.getParallel()),
                           {},
                           attr.getSerial(),
                           llvm::map_to_vector<2>(attr.getLanes(), find)};
  for (ProductAttr product : attr.getProducts()) {
    if (product.getProvider() && !isa<Provider>(product.getProvider()))
      return emitError(op.getLoc())
             << product.getProvider() << " is not a micro kernel provider";
    schedule.products.push_back({tiles(product.getNest()),
                                 find(product.getLanes()),
                                 product.getRows()
                                     ? std::optional(find(product.getRows()))
                                     : std::nullopt,
                                 {model::Packing(product.getPackLhs()),
                                  model::Packing(product.getPackRhs())},
                                 product.getKeepHalo()});
    if (auto vector =
            dyn_cast_if_present<VectorProviderAttr>(product.getProvider())) {
      schedule.products.back().mostRows = vector.getRows();
      schedule.products.back().mostVectors = vector.getVectors();
    }
  }
  if (unknown) {
    InFlightDiagnostic error = emitError(op.getLoc())
                               << "schedule names loop '" << unknown.getValue()
                               << "', but the chain's loops are ";
    llvm::interleaveComma(loops, error, [&](const model::Loop &loop) {
      error << "'" << loop.name << "'";
    });
    return error;
  }

  if (machine.gpu && failed(completeForGpu(analyzed, machine, schedule)))
    return failure();
  auto nest = model::buildNest(analyzed.chain, schedule, machine);
  if (const auto *illegal = std::get_if<model::Illegal>(&nest)) {
    InFlightDiagnostic error = emitError(op.getLoc(), illegal->message);
    if (!illegal->advice.empty())
      error.attachNote(analyzed.stages[illegal->stage]->getLoc())
          << illegal->advice;
    return error;
  }
  return std::pair(std::move(schedule), std::get<model::Nest>(std::move(nest)));
}
