//===- Kernel.h - Calling a loaded kernel from Python -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_PYTHON_NANOBIND_KERNEL_H
#define BRAID_PYTHON_NANOBIND_KERNEL_H

#include "Arrays.h"
#include "braid/CAPI/Braid.h"

#include <memory>
#include <vector>

namespace braid::python {

/// An input or output, from `braid._kernel.Operand`.
struct Operand {
  explicit Operand(nb::handle operand);

  nb::object name;
  int32_t type;
  nb::dlpack::dtype dataType;
  /// Negative where dynamic.
  std::vector<int64_t> shape;
  bool isScalar;
  /// For an output that is a written argument, that argument; else negative.
  int argument;
};

/// Records the calls of kernels on a CPU, from any thread, while it is active.
struct Profile {
  std::shared_ptr<BraidProfile> records{braidCreateProfile(),
                                        braidDestroyProfile};
  /// The GIL guards this. A call holds on to what it found here.
  static inline std::shared_ptr<BraidProfile> active;
};

/// This takes the calls that are right as they stand, and does so quickly. All
/// others go to the Python subclass, which converts or explains them.
class Kernel {
public:
  Kernel(nb::bytes program, nb::tuple weights, nb::list inputs,
         nb::list outputs, int32_t deviceType, int32_t threads);
  /// For the functions of a library that stays loaded, by their addresses.
  Kernel(uintptr_t function, uintptr_t sizes, nb::list inputs, nb::list outputs,
         int32_t deviceType, int32_t threads);

  /// The arguments and `out`, in order, or nothing if they do not fit.
  bool arrange(nb::handle positional, nb::handle keywords,
               std::vector<nb::handle> &arguments, nb::handle &out,
               nb::handle &stream) const;

  /// Null if an operand does not fit; nothing has run then.
  nb::object run(nb::handle self, const std::vector<nb::handle> &arguments,
                 nb::handle out, nb::handle stream) const;

private:
  friend class Call;

  nb::bytes program;
  nb::tuple weights;
  std::vector<nb::object> capsules;
  std::vector<Operand> inputs, outputs;
  int32_t deviceType, threads;
  size_t numDimensions = 0, numResults = 0;
  bool hasStaticResults = true;
  BraidFunction *function;
  BraidSizesFunction *findSizes;
  std::unique_ptr<BraidKernel, void (*)(BraidKernel *)> loaded{nullptr,
                                                               braidUnload};
};

/// Where the elements of each weight are, for as long as `capsules` live.
std::vector<const void *> getAddresses(nb::tuple weights,
                                       std::vector<nb::object> &capsules);

/// Takes over what the C API returned.
nb::bytes toBytes(BraidBytes bytes);

/// Raises `messages` as a ValueError if `failed`, and frees them.
void raiseIf(bool failed, BraidBytes messages);

} // namespace braid::python

#endif // BRAID_PYTHON_NANOBIND_KERNEL_H
