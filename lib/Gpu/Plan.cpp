//===- Plan.cpp - Choosing, writing and reading a tiling ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Roles.h"
#include "braid/Gpu/Chains.h"
#include "braid/Model/Cost.h"

#include <random>

using namespace mlir;
using namespace braid;
using namespace braid::device;
using namespace braid::model;

/// Sequences in a ragged batch are mostly far shorter than a dense operand.
constexpr int64_t kShortSequence = 48, kLongSequence = 192;
/// A plan for dynamic sizes is priced on a batch this much larger, which fills
/// the chip. Further plans take the sizes that do not.
constexpr int64_t kLargeBatch = 32;
constexpr size_t kMostPlans = 3;

static Engine getEngine(const Roles &roles, bool tf32) {
  if (getStoredBytes(roles.factor) == 2)
    return Engine::Mma;
  return tf32 && roles.factor.isF32() ? Engine::Tf32 : Engine::Fma;
}

static Roles getRoles(const AnalyzedChain &analyzed, Engine engine) {
  Roles roles = llvm::cantFail(findRoles(analyzed));
  return engine == Engine::Wgmma ? llvm::cantFail(findWgmmaRoles(roles))
                                 : roles;
}

static Chain getSized(const Roles &roles, Nominal nominal) {
  Chain chain = roles.getChain();
  if (chain.perSegment)
    for (const LoopGroup *role : {&roles.m, &roles.l})
      if (!role->empty() && !chain.loops[role->front()].typical)
        chain.loops[role->front()].typical =
            nominal == Nominal::Short ? kShortSequence : kLongSequence;
  return withNominalSizes(chain, nominal);
}

static GpuProblem describe(const Roles &roles, Nominal nominal) {
  return describeProblem(roles, getSized(roles, nominal));
}

/// The loops whose sizes, which the host knows at run time, set the blocks.
static LoopGroup getVaryingLoops(const Roles &roles) {
  LoopGroup loops;
  for (LoopId loop : llvm::concat<const LoopId>(roles.batch, roles.m, roles.n))
    if (!roles.getChain().perSegment &&
        roles.getChain().loops[loop].extent == kDynamic)
      loops.push_back(loop);
  return loops;
}

static int64_t getFewestItems(const Gpu &gpu) { return gpu.processors / 2; }

static device::GpuPlan price(const GpuProblem &problem, const GpuTiling &tiling,
                             const Gpu &gpu) {
  return {tiling, getFootprint(problem, tiling, gpu),
          estimateCost(problem, tiling, gpu)};
}

/// The tiling with the least product of its times on the `problems`, which
/// weighs them alike. The plan's cost is that of the last.
static llvm::Expected<device::GpuPlan> choosePlan(
    const Roles &roles, const Gpu &gpu, PlanOptions options,
    function_ref<SmallVector<GpuProblem, 2>(const Roles &)> getProblems) {
  SmallVector<std::pair<Roles, Engine>, 2> ways = {
      {roles, getEngine(roles, options.tf32)}};
  std::string declined;
  if (gpu.hasWgmma() && ways.front().second == Engine::Mma) {
    llvm::Expected<Roles> single = findWgmmaRoles(roles);
    if (single)
      ways.emplace_back(*single, Engine::Wgmma);
    declined = single ? "the model expects it to be slower"
                      : toString(single.takeError());
  }

  std::mt19937_64 random(options.seed);
  std::optional<device::GpuPlan> best;
  double least = std::numeric_limits<double>::infinity();
  for (auto &[own, engine] : ways) {
    SmallVector<GpuProblem, 2> problems = getProblems(own);
    SmallVector<GpuTiling> tilings = listTilings(problems.back(), engine, gpu);
    if (options.seed && !tilings.empty())
      tilings = {GpuTiling(tilings[random() % tilings.size()])};
    for (const GpuTiling &tiling : tilings) {
      double score = 1;
      for (const GpuProblem &problem : problems)
        score *=
            options.seed ? random() : estimateCost(problem, tiling, gpu).cycles;
      if (score < least) {
        least = score;
        best = price(problems.back(), tiling, gpu);
      }
    }
  }
  if (!best)
    return llvm::createStringError("no tile fits the GPU's shared memory");
  if (best->tiling.engine != Engine::Wgmma)
    best->declined = declined;
  return *best;
}

llvm::Expected<device::GpuPlan> device::planChain(const AnalyzedChain &analyzed,
                                                  const Gpu &gpu,
                                                  PlanOptions options) {
  llvm::Expected<Roles> roles = findRoles(analyzed);
  if (!roles)
    return roles.takeError();
  int64_t copies =
      options.seed || getVaryingLoops(*roles).empty() ? 1 : kLargeBatch;
  llvm::Expected<GpuPlan> plan =
      choosePlan(*roles, gpu, options, [&](const Roles &own) {
        SmallVector<GpuProblem, 2> problems = {describe(own, Nominal::Short),
                                               describe(own, Nominal::Long)};
        for (GpuProblem &problem : problems)
          problem.batch *= copies;
        return problems;
      });
  if (plan && copies > 1)
    plan->cost = estimateCost(
        describe(getRoles(analyzed, plan->tiling.engine), Nominal::Long),
        plan->tiling, gpu);
  return plan;
}

SmallVector<device::GpuPlan, 1>
device::planSmallerSizes(const AnalyzedChain &analyzed, const GpuPlan &first,
                         const Gpu &gpu, PlanOptions options) {
  Roles roles = llvm::cantFail(findRoles(analyzed));
  LoopGroup varying = getVaryingLoops(roles);
  Chain sized = getSized(roles, Nominal::Long);
  double share = 1;
  auto getProblem = [&](const Roles &own) {
    GpuProblem problem = describeProblem(own, sized);
    problem.bytes *= share;
    return problem;
  };

  SmallVector<GpuPlan, 1> plans = {first};
  while (!varying.empty() && !options.seed && plans.size() < kMostPlans) {
    // Shrink until the last plan has half of the blocks that it needs.
    GpuTiling last = plans.back().tiling;
    Roles own = getRoles(analyzed, last.engine);
    auto countItems = [&] {
      return estimateCost(getProblem(own), last, gpu).items;
    };
    for (LoopId loop : varying)
      for (int64_t &extent = sized.loops[loop].extent;
           extent > 1 && 2 * countItems() > getFewestItems(gpu); share /= 2)
        extent /= 2;
    if (countItems() >= getFewestItems(gpu))
      break;
    GpuPlan next =
        llvm::cantFail(choosePlan(roles, gpu, options, [&](const Roles &each) {
          return SmallVector<GpuProblem, 2>{getProblem(each)};
        }));
    if (next.cost.items <= countItems())
      break;
    next.isForSmallerSizes = true;
    plans.push_back(next);
  }
  return plans;
}

Value device::buildFillsChip(OpBuilder &builder, const AnalyzedChain &analyzed,
                             ValueRange extents, const GpuTiling &tiling,
                             const Gpu &gpu) {
  Roles roles = getRoles(analyzed, tiling.engine);
  DeviceBuilder b(analyzed.op->getLoc(), builder);
  auto count = [&](const LoopGroup &role, int64_t tile) {
    Int total = b.wide(1);
    for (LoopId loop : role)
      total = total * b.of(extents[loop]);
    return total.ceilDiv(tile);
  };
  Int items = count(roles.batch, 1) * count(roles.m, tiling.m) *
              count(roles.n, tiling.n);
  if (tiling.part)
    items = items * count(roles.isChain() ? roles.l : roles.k, tiling.part);
  return items >= getFewestItems(gpu);
}

void device::setSchedule(const AnalyzedChain &analyzed, const GpuTiling &t) {
  Roles roles = getRoles(analyzed, t.engine);
  ChainOp op = analyzed.op;
  MLIRContext *context = op.getContext();
  Builder builder(context);
  auto name = [&](LoopId loop) {
    return builder.getStringAttr(analyzed.chain.loops[loop].name);
  };
  SmallVector<TileAttr> parallel;
  auto add = [&](SmallVector<TileAttr> &levels, ArrayRef<LoopId> role,
                 int64_t size) {
    if (!role.empty() && size)
      levels.push_back(TileAttr::get(context, name(role.back()), size));
  };
  for (LoopId loop : roles.batch)
    add(parallel, loop, 1);
  add(parallel, roles.isChain() ? roles.l : roles.k, t.part);
  add(parallel, roles.m, t.m);
  add(parallel, roles.n, t.n);

  Attribute provider = WgmmaProviderAttr::get(context, t.stages);
  if (t.engine != Engine::Wgmma)
    provider = MmaProviderAttr::get(context, t.rowWarps, t.columnWarps,
                                    t.stages, t.engine == Engine::Tf32);
  SmallVector<Attribute> loops;
  SmallVector<ProductAttr> products;
  for (StageId id : analyzed.chain.products()) {
    loops.push_back(builder.getArrayAttr(llvm::map_to_vector(
        analyzed.iterators[id],
        [&](LoopId loop) -> Attribute { return name(loop); })));
    bool isFirst = id == roles.first;
    SmallVector<TileAttr> nest;
    add(nest, isFirst ? roles.k : roles.l, isFirst ? t.k : t.l);
    const LoopGroup &columns = roles.getParallel(isFirst ? kB : kD);
    products.push_back(ProductAttr::get(
        context, nest,
        name(columns.empty() ? analyzed.iterators[id].back() : columns.back()),
        StringAttr(), braid::Packing::AsNeeded, braid::Packing::AsNeeded,
        /*keep_halo=*/false, id == roles.last ? provider : Attribute()));
  }
  op.setLoopsAttr(builder.getArrayAttr(loops));
  op.setScheduleAttr(ScheduleAttr::get(context, parallel, products,
                                       /*serial=*/false, /*lanes=*/{}));
}

FailureOr<device::GpuPlan> device::getSchedule(const AnalyzedChain &analyzed,
                                               const Gpu &gpu) {
  ChainOp op = analyzed.op;
  auto reject = [&](const Twine &reason) {
    return emitError(op.getLoc(), "this schedule cannot run on ")
           << gpu.chip << ": " << reason;
  };
  ScheduleAttr attr = op.getScheduleAttr();
  if (attr.getProducts().size() != analyzed.chain.products().size())
    return reject("'products' needs one entry for each contraction");
  Attribute provider = attr.getProducts().back().getProvider();
  auto wgmma = dyn_cast_or_null<WgmmaProviderAttr>(provider);
  auto mma = dyn_cast_or_null<MmaProviderAttr>(provider);
  if (!wgmma && !mma)
    return reject(
        "the last product's provider must be #braid.wgmma or #braid.mma; "
        "remove the schedule to have the chain planned again");
  if (wgmma && !gpu.hasWgmma())
    return reject("only sm_90a has wgmma");
  llvm::Expected<Roles> roles = findRoles(analyzed);
  if (roles && wgmma)
    roles = findWgmmaRoles(*roles);
  if (!roles)
    return reject(toString(roles.takeError()));

  // The loops of a role are tiled as one, under the name of the fastest.
  SmallVector<TileAttr> parallel(attr.getParallel());
  SmallVector<TileAttr> inner(attr.getProducts().front().getNest());
  if (roles->isChain())
    llvm::append_range(inner, attr.getProducts().back().getNest());
  auto take = [&](SmallVector<TileAttr> &levels, ArrayRef<LoopId> role,
                  int64_t least) -> int64_t {
    if (role.empty())
      return least;
    auto *found = llvm::find_if(levels, [&](TileAttr tile) {
      return tile.getLoop() == analyzed.chain.loops[role.back()].name;
    });
    if (found == levels.end())
      return 0;
    int64_t size = found->getSize();
    levels.erase(found);
    return size;
  };
  GpuTiling t;
  t.engine = wgmma ? Engine::Wgmma : getEngine(*roles, mma.getTf32());
  t.stages = wgmma ? wgmma.getStages() : mma.getStages();
  t.columnWarps = wgmma ? 1 : mma.getColumnWarps();
  t.m = take(parallel, roles->m, kWarpRows);
  t.n = take(parallel, roles->n, kWarpRows);
  t.part = take(parallel, roles->isChain() ? roles->l : roles->k, 0);
  t.k = take(inner, roles->k, kWarpRows);
  t.l = roles->isChain() ? take(inner, roles->l, kWarpRows) : 0;
  t.rowWarps = wgmma ? t.m / kWarpRows : mma.getRowWarps();
  for (LoopId loop : roles->batch)
    if (take(parallel, loop, 1) > 1)
      return reject("a block takes one index of loop '" +
                    analyzed.chain.loops[loop].name + "'");
  llvm::append_range(parallel, inner);
  if (!parallel.empty())
    return reject("it has no place for the tile of '" +
                  parallel.front().getLoop().getValue() + "'");
  if (std::optional<std::string> fault =
          findFault(describe(*roles, Nominal::Long), t, gpu))
    return reject(*fault);
  return price(describe(*roles, Nominal::Long), t, gpu);
}
