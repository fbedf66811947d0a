//===- Records.h - Measured schedules ---------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_PLANNING_RECORDS_H
#define BRAID_TRANSFORMS_PLANNING_RECORDS_H

#include "braid/Dialect/Braid.h"
#include "braid/Model/Solver.h"

#include "llvm/Support/Error.h"

namespace braid {

struct AnalyzedChain;

/// The fastest schedule that `braid-tune` found for one chain on one machine.
struct Record {
  /// These three say what the record applies to. `chain` is a digest of its
  /// stages, sizes and types.
  std::string chain, cpu;
  int64_t threads = 0;
  /// A `#braid.schedule`, as text.
  std::string schedule;

  /// The rest is for readers.
  std::string description;
  double seconds = 0, plannedSeconds = 0;
  int64_t measured = 0, candidates = 0;
};

/// A record for `analyzed` on its module's target, with no schedule yet.
mlir::FailureOr<Record> describeForRecord(const AnalyzedChain &analyzed);

/// The contents of a file of records.
class Records {
public:
  /// The error names the file and what is wrong in it.
  static llvm::Expected<Records> read(llvm::StringRef path);
  void write(llvm::raw_ostream &os) const;

  /// The record that applies to what `like` applies to, or null.
  const Record *find(const Record &like) const;
  /// Adds `record`, or replaces the one that `find` gives for it.
  void set(Record record);

  /// Gives `analyzed` the schedule of its record, and says whether it has one.
  /// Emits an error if that schedule is not legal.
  mlir::FailureOr<bool> apply(const AnalyzedChain &analyzed,
                              const model::Machine &machine) const;

private:
  std::string path;
  std::vector<Record> records;
};

} // namespace braid

#endif // BRAID_TRANSFORMS_PLANNING_RECORDS_H
