//===- Records.cpp - Measured schedules -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Transforms/Planning/Records.h"

#include "Planner.h"
#include "Report.h"
#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Target/Target.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace braid;
namespace json = llvm::json;

/// Rises if a field changes its meaning, or `fingerprint` its text.
constexpr int64_t kRecordsVersion = 1;
constexpr StringLiteral kVersionKey = "braid_records_version";

FailureOr<Record> braid::describeForRecord(const AnalyzedChain &analyzed) {
  FailureOr<std::string> cpu = getCpuName(analyzed.op);
  if (failed(cpu))
    return failure();
  // A schedule refers to loops by their names.
  std::string text = fingerprint(analyzed.chain);
  for (const model::Loop &loop : analyzed.chain.loops)
    text += loop.name + " ";
  Record record;
  record.chain =
      llvm::utohexstr(llvm::xxh3_64bits(text), /*LowerCase=*/true, 16);
  model::Machine machine = *getMachine(analyzed.op);
  record.cpu = machine.gpu ? machine.gpu->chip : *cpu;
  record.threads = machine.gpu ? machine.gpu->processors : machine.threads;
  record.description =
      describeStages(analyzed.chain) + "; " + describeLoops(analyzed.chain);
  return record;
}

namespace braid {
// Found by argument-dependent lookup.
static bool fromJSON(const json::Value &value, Record &record,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return fields && fields.map("chain", record.chain) &&
         fields.map("cpu", record.cpu) &&
         fields.map("threads", record.threads) &&
         fields.map("schedule", record.schedule) &&
         fields.mapOptional("description", record.description) &&
         fields.mapOptional("seconds", record.seconds) &&
         fields.mapOptional("planned_seconds", record.plannedSeconds) &&
         fields.mapOptional("measured", record.measured) &&
         fields.mapOptional("candidates", record.candidates);
}
} // namespace braid

llvm::Expected<Records> Records::read(StringRef path) {
  auto refuse = [&](const Twine &problem) {
    return llvm::createStringError("cannot read the tuning records '" + path +
                                   "': " + problem);
  };
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return refuse(file.getError().message());
  StringRef text = (*file)->getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    return refuse("the file is in UTF-16; save it as UTF-8");
  // LLVM's parser recurses without a limit, and records nest three deep.
  constexpr int64_t kDeepest = 100;
  int64_t depth = 0;
  for (char c : text)
    if ((depth += (c == '[' || c == '{') - (c == ']' || c == '}')) > kDeepest)
      return refuse("it is nested too deeply to be from braid-tune");
  llvm::Expected<json::Value> value = json::parse(text);
  if (!value)
    return refuse("it is not valid JSON: " + toString(value.takeError()));
  const json::Object *object = value->getAsObject();
  std::optional<int64_t> version =
      object ? object->getInteger(kVersionKey) : std::nullopt;
  if (!version || *version < 1)
    return refuse("it has no '" + kVersionKey +
                  "', so braid-tune did not write it");
  if (*version > kRecordsVersion)
    return refuse("it has version " + Twine(*version) +
                  ", but this release of Braid reads up to " +
                  Twine(kRecordsVersion));
  Records result;
  result.path = path;
  json::Path::Root root("file");
  if (!json::ObjectMapper(*value, root).map("records", result.records))
    return refuse(toString(root.getError()));
  return result;
}

void Records::write(raw_ostream &os) const {
  json::OStream out(os, /*IndentSize=*/2);
  auto time = [&](StringRef key, double seconds) {
    out.attributeBegin(key);
    out.rawValue(llvm::formatv("{0:e3}", seconds).str());
    out.attributeEnd();
  };
  out.object([&] {
    out.attribute(kVersionKey, kRecordsVersion);
    out.attributeArray("records", [&] {
      for (const Record &record : records)
        out.object([&] {
          out.attribute("chain", record.chain);
          out.attribute("description", record.description);
          out.attribute("cpu", record.cpu);
          out.attribute("threads", record.threads);
          out.attribute("schedule", record.schedule);
          time("seconds", record.seconds);
          time("planned_seconds", record.plannedSeconds);
          out.attribute("measured", record.measured);
          out.attribute("candidates", record.candidates);
        });
    });
  });
  os << "\n";
}

const Record *Records::find(const Record &like) const {
  auto found = llvm::find_if(records, [&](const Record &record) {
    return record.chain == like.chain && record.cpu == like.cpu &&
           record.threads == like.threads;
  });
  return found == records.end() ? nullptr : &*found;
}

void Records::set(Record record) {
  if (const Record *old = find(record))
    records[old - records.data()] = std::move(record);
  else
    records.push_back(std::move(record));
}

/// A record must not overrule the provider, or round where that is not allowed.
static bool hasWantedEngine(ScheduleAttr schedule, const model::Gpu &gpu) {
  if (schedule.getProducts().empty())
    return true;
  auto provider = dyn_cast_if_present<Provider>(
      schedule.getProducts().back().getProvider());
  std::optional<model::Engine> engine =
      provider ? provider.getEngine() : std::nullopt;
  if (engine == model::Engine::Tf32)
    return gpu.tf32 || gpu.engine == engine;
  return !engine || !gpu.engine || gpu.engine == engine;
}

FailureOr<bool> Records::apply(const AnalyzedChain &analyzed,
                               const model::Machine &machine) const {
  FailureOr<Record> wanted = describeForRecord(analyzed);
  if (failed(wanted))
    return failure();
  const Record *record = find(*wanted);
  if (!record)
    return false;
  ChainOp op = analyzed.op;
  if (auto schedule = dyn_cast_if_present<ScheduleAttr>(
          parseAttribute(record->schedule, op.getContext()))) {
    if (machine.gpu && !hasWantedEngine(schedule, *machine.gpu))
      return false;
    op.setScheduleAttr(schedule);
    if (succeeded(getSchedule(analyzed, machine)))
      return true;
  }
  return emitError(op.getLoc())
         << "the schedule of the record '" << record->chain << "' in '" << path
         << "' is damaged; remove that record, or tune again into a new file";
}
