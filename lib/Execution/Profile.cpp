//===- Profile.cpp - Where the time of calls goes -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each call site of a kernel carries a note in JSON, which `noteKernel` and the
// outliner write:
//
//   source, sources        the chain's location, and those of its stages
//   kind, phase            what it runs, and which work op of its chain it is
//   loops                  each with a `name`, and an `extent` or the number
//                          of the dynamic `size` that has it
//   first_size, num_sizes  where those sizes lie in the kernel's arguments
//   flops, bytes           sums of terms: a `factor` times some `loops`
//   roofs                  one core's `peak`, and `levels` of memory, each with
//                          its `rate`; both for a nanosecond
//   predicted              the planner's nanoseconds
//
// Stored IR may hold any text there, so every part may be missing.
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/Profile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Threading.h"

#include <map>
#include <mutex>
#include <numeric>

using namespace llvm;
using namespace braid;

constexpr double kNano = 1e-9;

namespace {
/// The extent of each loop of a chain; negative where it is not known.
using Extents = SmallVector<int64_t, 8>;

/// A place in compiled code that runs a kernel.
struct Site {
  explicit Site(StringRef text);

  /// `before` has the extents that the previous phase of the chain ran with.
  Extents readExtents(const int64_t *arguments, const Extents &before) const;

  json::Object note;
  /// The extent of each static loop, and the word of the kernel's arguments
  /// that has the extent of each other one. Either may be negative.
  Extents extents, words;
  bool continuesChain = false;
  /// By extents and threads.
  std::map<std::pair<Extents, int32_t>, size_t> rows;
};

struct Row {
  const Site *site;
  Extents extents;
  int32_t threads, workers;
  int64_t items;
  bool isOnce;

  json::Object describe() const;
  /// The sum of the terms `key` of the note.
  std::optional<double> evaluate(StringRef key) const;
};

/// A run of a kernel, or a whole call if it has no row.
struct Span {
  std::optional<size_t> row;
  uint64_t thread;
  int64_t begin, end;
};
} // namespace

struct Profile::Records {
  void add(const runtime::Event &event);

  std::mutex mutex;
  /// By their text, since their code may be gone before the profile is read.
  StringMap<Site> sites;
  std::vector<Row> rows;
  std::vector<Span> spans;
  DenseMap<uint64_t, Extents> lastExtents;
};

static ArrayRef<json::Value> getList(const json::Object *object,
                                     StringRef key) {
  const json::Array *list = object ? object->getArray(key) : nullptr;
  return list ? ArrayRef(list->data(), list->size()) : ArrayRef<json::Value>();
}

static double getNumber(const json::Object *object, StringRef key,
                        double absent = 0) {
  return object ? object->getNumber(key).value_or(absent) : absent;
}

static StringRef getText(const json::Object *object, StringRef key,
                         StringRef absent = "") {
  return object ? object->getString(key).value_or(absent) : absent;
}

Site::Site(StringRef text) {
  if (std::optional<json::Value> parsed = expectedToOptional(json::parse(text));
      parsed && parsed->getAsObject())
    note = std::move(*parsed->getAsObject());
  continuesChain = getNumber(&note, "phase") > 0;
  for (const json::Value &loop : getList(&note, "loops")) {
    extents.push_back(getNumber(loop.getAsObject(), "extent", -1));
    double size = getNumber(loop.getAsObject(), "size", -1);
    words.push_back(size >= 0 && size < getNumber(&note, "num_sizes")
                        ? getNumber(&note, "first_size") + size
                        : -1);
  }
}

Extents Site::readExtents(const int64_t *arguments,
                          const Extents &before) const {
  Extents found = extents;
  for (auto [loop, word] : enumerate(words)) {
    if (word >= 0)
      found[loop] = arguments[word];
    else if (found[loop] < 0 && continuesChain && before.size() == found.size())
      found[loop] = before[loop];
  }
  return found;
}

void Profile::Records::add(const runtime::Event &event) {
  std::scoped_lock lock(mutex);
  Span &span = spans.emplace_back(
      Span{std::nullopt, get_threadid(), event.begin, event.end});
  if (!event.site)
    return;
  Site &site = sites.try_emplace(event.site, event.site).first->second;
  Extents &extents = lastExtents[span.thread];
  extents = site.readExtents(event.arguments, extents);
  auto [entry, fresh] =
      site.rows.try_emplace({extents, event.threads}, rows.size());
  if (fresh)
    rows.push_back({&site, extents, event.threads, event.workers, event.items,
                    event.isOnce});
  span.row = entry->second;
}

std::optional<double> Row::evaluate(StringRef key) const {
  if (!site->note.get(key))
    return std::nullopt;
  double sum = 0;
  for (const json::Value &term : getList(&site->note, key)) {
    double product = getNumber(term.getAsObject(), "factor");
    for (const json::Value &id : getList(term.getAsObject(), "loops")) {
      auto loop = static_cast<size_t>(id.getAsInteger().value_or(-1));
      if (loop >= extents.size() || extents[loop] < 0)
        return std::nullopt;
      product *= extents[loop];
    }
    sum += product;
  }
  return sum;
}

json::Object Row::describe() const {
  const json::Object *note = &site->note;
  SmallVector<std::string> loops;
  for (auto [loop, extent] : zip_equal(getList(note, "loops"), extents))
    loops.push_back(getText(loop.getAsObject(), "name").str() + "=" +
                    (extent < 0 ? "?" : std::to_string(extent)));
  std::optional<double> flops = evaluate("flops"), bytes = evaluate("bytes");
  std::optional<double> predicted = note->getNumber("predicted");
  json::Object row{{"source", getText(note, "source", "<unknown>").str()},
                   {"sources", json::Array(getList(note, "sources"))},
                   {"kind", getText(note, "kind", "work").str()},
                   {"loops", join(loops, " ")},
                   {"items", items},
                   {"threads", workers},
                   {"once", isOnce},
                   {"flops", flops},
                   {"bytes", bytes},
                   {"predicted_seconds",
                    predicted ? json::Value(kNano * *predicted) : nullptr},
                   {"roof_seconds", nullptr},
                   {"bound", nullptr}};

  const json::Object *roofs = note->getObject("roofs");
  double peak = threads * getNumber(roofs, "peak");
  if (!flops || !bytes || peak <= 0)
    return row;
  for (const json::Value &value : getList(roofs, "levels")) {
    const json::Object *level = value.getAsObject();
    double rate = threads * getNumber(level, "rate");
    if (rate <= 0 ||
        *bytes > getNumber(level, "bytes", INFINITY) *
                     (level->getBoolean("shared") == true ? 1 : threads))
      continue;
    double computing = *flops / peak, moving = *bytes / rate;
    row["roof_seconds"] = kNano * std::max(computing, moving);
    row["bound"] = computing > moving ? "FMA" : getText(level, "name").str();
    break;
  }
  return row;
}

Profile::Profile()
    : BraidProfile{[](BraidProfile *self, const runtime::Event &event) {
        static_cast<Profile *>(self)->records->add(event);
      }},
      records(std::make_unique<Records>()) {}

Profile::~Profile() = default;

static double getSum(ArrayRef<double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

static double getMedian(MutableArrayRef<double> values) {
  llvm::sort(values);
  return values.empty() ? 0 : values[values.size() / 2];
}

json::Object Profile::summarize() const {
  std::scoped_lock lock(records->mutex);
  std::vector<std::vector<double>> times(records->rows.size());
  std::vector<double> calls;
  for (const Span &span : records->spans)
    (span.row ? times[*span.row] : calls)
        .push_back(kNano * (span.end - span.begin));
  double inKernels = 0;
  for (ArrayRef<double> own : times)
    inKernels += getSum(own);
  // A call that has not ended yet has kernels, but no span of its own.
  double total = std::max(getSum(calls), inKernels);

  json::Array kernels;
  for (auto [row, own] : zip_equal(records->rows, times)) {
    json::Object kernel = row.describe();
    double seconds = getMedian(own);
    auto perSecond = [&](StringRef key, double scale) -> json::Value {
      std::optional<double> value = kernel.getNumber(key);
      return value && seconds > 0 ? json::Value(scale * *value / seconds)
                                  : nullptr;
    };
    json::Value rate = perSecond("flops", kNano);
    json::Value roofline = perSecond("roof_seconds", 1);
    kernel["gflops"] = std::move(rate);
    kernel["roofline"] = std::move(roofline);
    kernel["runs"] = own.size();
    kernel["seconds"] = seconds;
    kernel["total_seconds"] = getSum(own);
    kernel["share"] = total > 0 ? getSum(own) / total : 0;
    kernels.push_back(std::move(kernel));
  }
  return json::Object{{"calls", calls.size()},
                      {"total_seconds", total},
                      {"outside_seconds", total - inKernels},
                      {"kernels", std::move(kernels)}};
}

/// A name from the source must not break a line, or steer the terminal.
static std::string withoutControls(StringRef text) {
  std::string plain = text.str();
  std::replace_if(
      plain.begin(), plain.end(),
      [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return plain;
}

void Profile::printTable(raw_ostream &os) const {
  json::Object summary = summarize();
  constexpr size_t kColumns = 10, kNumeric = 6;
  std::vector<std::array<std::string, kColumns>> lines = {
      {"us", "predicted", "runs", "share", "GFLOP/s", "roof", "of", "kernel",
       "loops", "source"}};
  double flops = 0, roofSeconds = 0;
  for (const json::Value &value : getList(&summary, "kernels")) {
    const json::Object *row = value.getAsObject();
    auto number = [&](StringRef key, const char *form, double scale) {
      std::string text;
      if (std::optional<double> found = row->getNumber(key))
        raw_string_ostream(text) << format(form, scale * *found);
      return text.empty() ? "-" : text;
    };
    std::string kind = withoutControls(getText(row, "kind"));
    lines.push_back(
        {number("seconds", "%.1f", 1e6),
         number("predicted_seconds", "%.1f", 1e6), number("runs", "%.0f", 1),
         number("share", "%.1f %%", 100),
         getNumber(row, "flops") ? number("gflops", "%.1f", 1) : "-",
         number("roofline", "%.0f %%", 100),
         withoutControls(getText(row, "bound", "-")),
         row->getBoolean("once") == true ? kind + " (once)" : kind,
         withoutControls(getText(row, "loops")),
         withoutControls(getText(row, "source"))});
    flops += getNumber(row, "flops") * getNumber(row, "runs");
    roofSeconds += getNumber(row, "roof_seconds") * getNumber(row, "runs");
  }
  std::array<size_t, kColumns> widths = {};
  for (const auto &line : lines)
    for (auto [width, cell] : zip_equal(widths, line))
      width = std::max(width, cell.size());
  for (const auto &line : lines) {
    for (size_t i = 0; i + 1 < kColumns; ++i)
      os << (i < kNumeric ? right_justify : left_justify)(line[i], widths[i])
         << "  ";
    os << line.back() << "\n";
  }

  double total = getNumber(&summary, "total_seconds");
  double calls = getNumber(&summary, "calls");
  if (total <= 0) {
    os << "no calls\n";
    return;
  }
  os << format("%.0f call%s in %.4g ms: %.1f GFLOP/s, %.0f %% of the roofline; "
               "%.1f %% of the time is outside kernels\n",
               calls, calls == 1 ? "" : "s", 1e3 * total, kNano * flops / total,
               100 * roofSeconds / total,
               100 * getNumber(&summary, "outside_seconds") / total)
     << "Times are medians. Roofs are from the target's description, and are "
        "not measured.\n";
}

void Profile::writeTrace(raw_ostream &os) const {
  std::scoped_lock lock(records->mutex);
  std::vector<json::Value> described;
  for (const Row &row : records->rows)
    described.emplace_back(row.describe());
  // Viewers want a call before the kernels in it.
  std::vector<Span> spans = records->spans;
  llvm::sort(spans, [](const Span &a, const Span &b) {
    return std::tie(a.begin, b.end, a.row) < std::tie(b.begin, a.end, b.row);
  });
  json::OStream trace(os);
  auto writeTime = [&](StringRef key, int64_t nanoseconds) {
    trace.attributeBegin(key);
    trace.rawValue(formatv("{0:F3}", 1e-3 * nanoseconds).str());
    trace.attributeEnd();
  };
  auto write = [&](const Span &span) {
    const json::Object *row =
        span.row ? described[*span.row].getAsObject() : nullptr;
    trace.attribute("name", getText(row, "source", "call"));
    trace.attribute("cat", row ? "kernel" : "call");
    trace.attribute("ph", "X");
    trace.attribute("pid", 0);
    trace.attribute("tid", span.thread);
    writeTime("ts", span.begin - spans.front().begin);
    writeTime("dur", span.end - span.begin);
    if (row)
      trace.attribute("args", described[*span.row]);
  };
  trace.object([&] {
    trace.attributeArray("traceEvents", [&] {
      for (const Span &span : spans)
        trace.object([&] { write(span); });
    });
  });
  os << "\n";
}
