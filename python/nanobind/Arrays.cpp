//===- Arrays.cpp - Borrowing and making arrays through DLPack ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Arrays.h"

#include <string>
#include <vector>

namespace braid::python {

// These three follow the layouts that DLPack 1.3 specifies.

struct Version {
  uint32_t major, minor;
};

struct ManagedTensor {
  static constexpr uint64_t kReadOnly = 1, kCopied = 2;

  Version version;
  void *context;
  void (*deleter)(ManagedTensor *);
  uint64_t flags;
  dltensor tensor;
};

struct ExchangeApi {
  Version version;
  const ExchangeApi *older;
  int (*allocate)(dltensor *prototype, ManagedTensor **result, void *context,
                  void (*setError)(void *context, const char *kind,
                                   const char *message));
  int (*exportOwned)(void *object, ManagedTensor **result);
  int (*import)(ManagedTensor *tensor, void **object);
  int (*exportBorrowed)(void *object, dltensor *result);
  int (*getCurrentStream)(int32_t deviceType, int32_t device, void **stream);
};

constexpr uint32_t kMajorVersion = 1;

nb::object getHelper(const char *name) {
  return nb::module_::import_("braid._arrays").attr(name);
}

static Library classify(nb::handle type) {
  auto answer = nb::cast<nb::tuple>(getHelper("classify")(type));
  Library library;
  library.isArray = nb::cast<bool>(answer[0]);
  library.isTorch = nb::cast<bool>(answer[1]);
  // The helper's module keeps the function alive, and the type its table.
  library.allocate = answer[2].ptr();
  const auto *api = static_cast<const ExchangeApi *>(
      PyCapsule_IsValid(answer[3].ptr(), "dlpack_exchange_api")
          ? PyCapsule_GetPointer(answer[3].ptr(), "dlpack_exchange_api")
          : nullptr);
  while (api && api->version.major != kMajorVersion)
    api = api->older;
  library.api = api && api->exportBorrowed ? api : nullptr;
  return library;
}

Library getLibrary(nb::handle object) {
  constexpr size_t kMostTypes = 32;
  static std::vector<std::pair<nb::handle, Library>> known;
  nb::handle type = object.type();
  for (const auto &[other, library] : known)
    if (other.is(type))
      return library;
  Library library = classify(type);
  if (known.size() < kMostTypes)
    known.emplace_back(type.inc_ref(), library);
  return library;
}

bool Array::isDense() const {
  int64_t stride = 1;
  bool dense = true;
  for (int32_t d = tensor.ndim - 1; tensor.strides && d >= 0; --d) {
    dense &= tensor.shape[d] == 1 || tensor.strides[d] == stride;
    stride *= tensor.shape[d];
  }
  return dense || stride == 0;
}

static nb::object callDlpack(nb::handle object, nb::handle stream) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack__");
  static const nb::handle version = nb::make_tuple(kMajorVersion, 1).release();
  static const nb::handle keywords =
      nb::make_tuple(nb::steal(PyUnicode_InternFromString("stream")),
                     nb::steal(PyUnicode_InternFromString("max_version")))
          .release();
  PyObject *arguments[] = {object.ptr(), stream ? stream.ptr() : Py_None,
                           version.ptr()};
  if (PyObject *capsule =
          PyObject_VectorcallMethod(name.ptr(), arguments, 1, keywords.ptr()))
    return nb::steal(capsule);
  // A library from before DLPack 1.0 knows no versions.
  nb::python_error error;
  if (!error.matches(PyExc_TypeError))
    throw std::move(error);
  return object.attr(name)(nb::arg("stream") = nb::handle(arguments[1]));
}

Array borrow(nb::handle object, const Library &library, nb::handle stream) {
  Array array;
  if (!library.isArray)
    throw nb::type_error("it is not an array that DLPack can share");
  if (library.api) {
    if (library.api->exportBorrowed(object.ptr(), &array.tensor))
      throw nb::python_error();
    return array;
  }
  // A capsule that keeps its name releases the tensor when it is destroyed.
  array.capsule = callDlpack(object, stream);
  PyObject *capsule = array.capsule.ptr();
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    array.tensor =
        *static_cast<dltensor *>(PyCapsule_GetPointer(capsule, "dltensor"));
    return array;
  }
  auto *managed = static_cast<ManagedTensor *>(
      PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  if (!managed)
    throw nb::python_error();
  if (managed->version.major != kMajorVersion)
    throw nb::buffer_error("its version of DLPack is unknown");
  array.tensor = managed->tensor;
  array.isReadOnly =
      managed->flags & (ManagedTensor::kReadOnly | ManagedTensor::kCopied);
  return array;
}

nb::object allocate(nb::handle like, const Library &library,
                    nb::dlpack::device device, nb::dlpack::dtype type,
                    const BraidTensor &layout) {
  // PyTorch cannot resize a tensor that it made through DLPack.
  if (!library.api || library.isTorch) {
    nb::list shape;
    for (int32_t d = 0; d < layout.rank; ++d)
      shape.append(layout.sizes[d]);
    return nb::handle(library.allocate)(like, shape, type.code, type.bits,
                                        device.device_type);
  }
  dltensor prototype{nullptr, device, layout.rank, type, layout.sizes};
  ManagedTensor *managed = nullptr;
  std::string problem;
  auto setError = [](void *context, const char *, const char *message) {
    *static_cast<std::string *>(context) = message;
  };
  if (library.api->allocate(&prototype, &managed, &problem, setError)) {
    PyErr_SetString(PyExc_MemoryError, problem.c_str());
    throw nb::python_error();
  }
  void *result = nullptr;
  if (library.api->import(managed, &result))
    throw nb::python_error();
  return nb::steal(static_cast<PyObject *>(result));
}

void *getCurrentStream(const Library &library, nb::dlpack::device device) {
  void *stream = nullptr;
  if (library.api && library.api->getCurrentStream(device.device_type,
                                                   device.device_id, &stream))
    throw nb::python_error();
  return stream;
}

static bool hasTangent(nb::handle tensor) {
  static const nb::handle level = PyUnicode_InternFromString("_current_level");
  static nb::handle forward;
  if (!forward)
    forward = nb::module_::import_("torch.autograd.forward_ad").release();
  return nb::cast<int>(nb::getattr(forward, level)) >= 0 &&
         !forward.attr("unpack_dual")(tensor).attr("tangent").is_none();
}

bool hasHiddenState(nb::handle tensor) {
  static const nb::handle requiresGrad =
      PyUnicode_InternFromString("requires_grad");
  static const nb::handle isNegated = PyUnicode_InternFromString("is_neg");
  static nb::handle isRecording;
  if (!isRecording)
    isRecording =
        nb::getattr(nb::module_::import_("torch"), "is_grad_enabled").release();
  return tensor.attr(isNegated)().is(Py_True) || hasTangent(tensor) ||
         (nb::getattr(tensor, requiresGrad).is(Py_True) &&
          isRecording().is(Py_True));
}

void markWritten(nb::handle tensor) {
  static nb::handle increment;
  if (!increment)
    increment = nb::getattr(nb::module_::import_("torch.autograd.graph"),
                            "increment_version")
                    .release();
  increment(tensor);
}

} // namespace braid::python
