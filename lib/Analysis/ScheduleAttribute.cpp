//===- ScheduleAttribute.cpp - Schedules to and from IR -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/ChainAnalysis.h"

using namespace mlir;
using namespace braid;

static_assert(int(Packing::Block) == int(model::Packing::Block) &&
              int(Packing::Whole) == int(model::Packing::Whole));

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
  for (const model::ProductSchedule &product : schedule.products) {
    products.push_back(ProductAttr::get(
        context, tiles(product.nest), name(product.lanes),
        product.rows ? name(*product.rows) : StringAttr(),
        Packing(product.packing[0]), Packing(product.packing[1]),
        product.keepHalo,
        product.mostRows || product.mostVectors
            ? VectorProviderAttr::get(context, product.mostRows,
                                      product.mostVectors)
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

  auto nest = model::buildNest(analyzed.chain, schedule, machine);
  if (const auto *illegal = std::get_if<model::Illegal>(&nest)) {
    InFlightDiagnostic error = emitError(op.getLoc(), illegal->message);
    error.attachNote(analyzed.stages[illegal->stage]->getLoc())
        << illegal->advice;
    return error;
  }
  return std::pair(std::move(schedule), std::get<model::Nest>(std::move(nest)));
}
