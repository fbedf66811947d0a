//===- Arrays.h - Borrowing and making arrays through DLPack ----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_PYTHON_NANOBIND_ARRAYS_H
#define BRAID_PYTHON_NANOBIND_ARRAYS_H

#include "braid/Runtime/Abi.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

// nanobind's own `ndarray` lacks DLPack's table of C functions, without which
// one PyTorch tensor costs more than a whole call may.

namespace braid::python {

namespace nb = nanobind;
using nb::dlpack::dltensor;

constexpr int32_t kCpu = nb::device::cpu::value;
constexpr int32_t kCuda = nb::device::cuda::value;

struct ExchangeApi;

/// How the arrays of one Python type are exchanged; `braid._arrays` decides.
struct Library {
  bool isArray = false;
  bool isTorch = false;
  const ExchangeApi *api = nullptr;
  /// Makes an array, unless `api` does.
  PyObject *allocate = nullptr;
};

Library getLibrary(nb::handle object);

struct Array {
  /// Its shape and strides last until Python code next runs.
  dltensor tensor;
  bool isReadOnly = false;
  /// With the object itself, this keeps the memory alive.
  nb::object capsule;

  char *getData() const {
    return static_cast<char *>(tensor.data) + tensor.byte_offset;
  }
  bool isDense() const;
};

/// Throws what the array's library does if it refuses. `stream` is where a
/// device array will be used, as `__dlpack__` takes it.
Array borrow(nb::handle object, const Library &library,
             nb::handle stream = nb::handle());

/// A new array of the library and on the device of `like`.
nb::object allocate(nb::handle like, const Library &library,
                    nb::dlpack::device device, nb::dlpack::dtype type,
                    const BraidTensor &layout);

/// The stream on which `library` now queues its own work.
void *getCurrentStream(const Library &library, nb::dlpack::device device);

/// Whether a PyTorch tensor's memory is not all there is to it: it is negated
/// lazily, it has a tangent, or autograd is recording what happens to it.
bool hasHiddenState(nb::handle tensor);

/// Tells autograd that a PyTorch tensor, which it may have saved, is written.
void markWritten(nb::handle tensor);

/// A function of the module `braid._arrays`.
nb::object getHelper(const char *name);

} // namespace braid::python

#endif // BRAID_PYTHON_NANOBIND_ARRAYS_H
