//===- Fault.h - What ends a kernel or a load -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_EMULATOR_FAULT_H
#define BRAID_TEST_EMULATOR_FAULT_H

#include <sstream>
#include <string>

namespace braid::emulator {

struct Fault {
  std::string cause;
  /// The driver has a code of its own for a failed assertion.
  bool isAssertion = false;
};

template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Whoever catches the fault adds the kernel and the line.
template <typename... Parts>
[[noreturn, gnu::noinline, gnu::cold]] void fail(Parts... parts) {
  throw Fault{concat(parts...)};
}

} // namespace braid::emulator

#endif // BRAID_TEST_EMULATOR_FAULT_H
