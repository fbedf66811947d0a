//===- Derived.cpp - Memory that loaded programs share --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A weight stays as it is while a kernel that reads it is loaded, so its
// address stands for its elements.
//
//===----------------------------------------------------------------------===//

#include "Derived.h"

#include <map>
#include <mutex>

namespace braid::capi {
namespace {
using Key = std::pair<decltype(Recipe::digest), std::vector<const void *>>;

struct Table {
  std::mutex mutex;
  std::map<Key, std::weak_ptr<Array>> arrays;
};
} // namespace

llvm::Expected<SharedArrays> shareDerived(Program &program,
                                          const void *const *weights) {
  // It is never destroyed, as another thread may load while the process ends.
  static Table &table = *new Table;
  std::scoped_lock lock(table.mutex);
  for (auto entry = table.arrays.begin(); entry != table.arrays.end();)
    entry = entry->second.expired() ? table.arrays.erase(entry) : ++entry;

  SharedArrays used;
  for (const auto &[index, recipe] : program.derived) {
    Key key{recipe.digest, {}};
    for (int64_t weight : recipe.weights)
      key.second.push_back(weights[weight]);
    GlobalData &global = program.globals[index];
    std::weak_ptr<Array> &entry = table.arrays[key];
    std::shared_ptr<Array> &array = used.emplace_back(entry.lock());
    if (!array) {
      entry = array = std::make_shared<Array>();
      auto bytes = static_cast<int64_t>(global.bytes);
      if (llvm::Error error = Array::allocate({BRAID_I8, {bytes}, false, {}})
                                  .moveInto(*array)) {
        entry.reset();
        return error;
      }
    }
    // The loader leaves such a global where it is.
    global.pattern = array->getBytes();
    global.isConstant = true;
  }
  return used;
}

} // namespace braid::capi
