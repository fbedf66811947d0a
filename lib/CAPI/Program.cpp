//===- Program.cpp - The stored form of compiled code ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Program.h"

#include "braid/Execution/Config.h"
#include "braid/Runtime/Runtime.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/xxhash.h"

// After the magic come 64-bit numbers and blobs, and last the hash of all that
// is before it. A blob is its size, then its bytes from the next cache line.

using namespace llvm;

namespace braid::capi {

/// The digit is the version of the format.
constexpr StringLiteral kMagic = "BRAIDPG3";

static uint64_t hashBytes(StringRef bytes) {
  return xxh3_64bits(arrayRefFromStringRef(bytes));
}

std::string writeProgram(const Program &program) {
  std::string bytes = kMagic.str();
  raw_string_ostream os(bytes);
  auto number = [&](uint64_t value) {
    support::endian::write(os, value, endianness::little);
  };
  auto blob = [&](StringRef contents) {
    number(contents.size());
    bytes.resize(alignTo(bytes.size(), runtime::kAlignment));
    os << contents;
  };
  for (StringRef part :
       {StringRef(kVersion), program.description, program.entry})
    blob(part);
  number(program.objects.size());
  for_each(program.objects, blob);
  number(program.globals.size());
  for (const GlobalData &global : program.globals) {
    blob(global.name);
    number(global.bytes);
    number(global.alignment);
    number(global.isConstant);
    number(global.isOnlyForInitializer);
    blob(toStringRef(global.pattern));
  }
  number(program.weights.size());
  for (int64_t index : program.weights)
    number(index);
  number(program.derived.size());
  for (const auto &[index, recipe] : program.derived) {
    number(index);
    blob({recipe.digest.data(), recipe.digest.size()});
    number(recipe.weights.size());
    for (int64_t weight : recipe.weights)
      number(weight);
  }
  number(hashBytes(bytes));
  return bytes;
}

Expected<Program> readProgram(StringRef bytes) {
  constexpr size_t kHashBytes = sizeof(uint64_t);
  if (!bytes.starts_with(kMagic) || bytes.size() < kMagic.size() + kHashBytes)
    return createStringError("this is not a program of this release of Braid");
  if (hashBytes(bytes.drop_back(kHashBytes)) !=
      support::endian::read64le(bytes.end() - kHashBytes))
    return createStringError("the program is damaged or cut short");

  DataExtractor data(bytes, /*IsLittleEndian=*/true, /*AddressSize=*/8);
  uint64_t offset = kMagic.size();
  auto number = [&] { return data.getU64(&offset); };
  auto blob = [&] {
    uint64_t size = number();
    offset = alignTo(offset, runtime::kAlignment);
    return data.getBytes(&offset, size);
  };
  if (StringRef version = blob(); version != kVersion)
    return createStringError("the program is from Braid " + version +
                             ", but this is " + kVersion);
  Program program;
  program.description = blob();
  program.entry = blob();
  program.objects.resize(number());
  for (StringRef &object : program.objects)
    object = blob();
  program.globals.resize(number());
  for (GlobalData &global : program.globals) {
    global.name = blob();
    global.bytes = number();
    global.alignment = number();
    global.isConstant = number();
    global.isOnlyForInitializer = number();
    global.pattern = arrayRefFromStringRef<char>(blob());
  }
  program.weights.resize(number());
  for (int64_t &index : program.weights)
    index = static_cast<int64_t>(number());
  program.derived.resize(number());
  for (auto &[index, recipe] : program.derived) {
    index = number();
    llvm::copy(blob().take_front(recipe.digest.size()), recipe.digest.begin());
    recipe.weights.resize(number());
    for (int64_t &weight : recipe.weights)
      weight = static_cast<int64_t>(number());
  }
  return program;
}

} // namespace braid::capi
