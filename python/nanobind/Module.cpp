//===- Module.cpp - The extension module braid._native --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

using namespace braid::python;
using namespace nb::literals;

using Weight = std::tuple<std::string, int32_t, std::vector<int64_t>>;

/// The program, or None, and what the compiler printed.
static nb::tuple compile(nb::bytes source, nb::bytes fileName,
                         const std::optional<std::string> &entry,
                         const std::string &target, int32_t threads,
                         std::vector<Weight> given, bool forLibrary) {
  std::vector<BraidWeight> weights;
  for (auto &[name, type, sizes] : given)
    weights.push_back(
        {name.c_str(),
         {nullptr, type, int32_t(sizes.size()), sizes.data(), nullptr}});
  BraidOptions options{fileName.c_str(),
                       entry ? entry->c_str() : nullptr,
                       target.c_str(),
                       threads,
                       int32_t(weights.size()),
                       weights.data(),
                       {}};
  BraidBytes messages{};
  BraidBytes program = (forLibrary ? braidCompileLibrary : braidCompile)(
      source.c_str(), source.size(), &options, &messages);
  return nb::make_tuple(program.data ? nb::object(toBytes(program))
                                     : nb::none(),
                        toBytes(messages));
}

static void writeLibrary(nb::bytes program, nb::tuple weights, nb::bytes path,
                         nb::bytes runtimeFolder) {
  std::vector<nb::object> capsules;
  std::vector<const void *> addresses = getAddresses(weights, capsules);
  BraidBytes messages{};
  int32_t status = 0;
  const char *bytes = program.c_str(), *file = path.c_str(),
             *folder = runtimeFolder.c_str();
  size_t size = program.size();
  {
    nb::gil_scoped_release released;
    status =
        braidWriteLibrary(bytes, size, addresses.data(),
                          int32_t(addresses.size()), file, folder, &messages);
  }
  raiseIf(status, messages);
}

static nb::bytes describeTarget(const std::string &target) {
  BraidBytes messages{};
  BraidBytes text = braidDescribeTarget(target.c_str(), &messages);
  raiseIf(!text.data, messages);
  return toBytes(text);
}

static nb::bytes describeProgram(nb::bytes program) {
  BraidBytes messages{};
  BraidBytes text =
      braidDescribeProgram(program.c_str(), program.size(), &messages);
  raiseIf(!text.data, messages);
  return toBytes(text);
}

static nb::tuple inspect(nb::handle object) {
  Array array = borrow(object, getLibrary(object));
  const dltensor &tensor = array.tensor;
  return nb::make_tuple(
      tensor.dtype.code, tensor.dtype.bits * tensor.dtype.lanes,
      std::vector<int64_t>(tensor.shape, tensor.shape + tensor.ndim),
      tensor.device.device_type, tensor.device.device_id, array.isReadOnly);
}

/// The types, shapes and devices of `objects`, or None unless all are arrays.
static nb::object summarize(nb::tuple objects) {
  std::string text;
  auto add = [&](const auto *values, size_t count) {
    text.append(reinterpret_cast<const char *>(values),
                count * sizeof(*values));
  };
  for (nb::handle object : objects) {
    Library library = getLibrary(object);
    if (!library.isArray)
      return nb::none();
    try {
      Array array = borrow(object, library);
      text += array.isDense() ? 'd' : 's';
      if (!array.isDense()) {
        add(&array.tensor.ndim, 1);
        add(array.tensor.strides, array.tensor.ndim);
      }
      add(&array.tensor.dtype, 1);
      add(&array.tensor.device, 1);
      add(&array.tensor.ndim, 1);
      add(array.tensor.shape, array.tensor.ndim);
    } catch (const nb::python_error &error) {
      if (!error.matches(PyExc_Exception))
        throw;
      return nb::none();
    }
  }
  return nb::bytes(text.data(), text.size());
}

static nb::object call(nb::handle self, nb::handle positional,
                       nb::handle keywords) {
  if (!nb::inst_ready(self))
    throw nb::type_error("a kernel comes from braid.compile");
  const Kernel &kernel = *nb::inst_ptr<Kernel>(self);
  std::vector<nb::handle> arguments;
  nb::handle out, stream;
  if (kernel.arrange(positional, keywords, arguments, out, stream))
    if (nb::object results = kernel.run(self, arguments, out, stream))
      return results;
  return self.attr("_convert_and_call")(
      positional, keywords ? keywords.attr("copy")() : nb::dict());
}

/// A bound `__call__` would take the arguments apart and pack them again.
static PyObject *callSlot(PyObject *self, PyObject *positional,
                          PyObject *keywords) noexcept {
  try {
    return call(self, positional, keywords).release().ptr();
  } catch (nb::python_error &error) {
    error.restore();
  } catch (const std::bad_alloc &) {
    PyErr_NoMemory();
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  }
  return nullptr;
}

static nb::object run(nb::pointer_and_handle<Kernel> self, nb::tuple positional,
                      nb::handle out, nb::handle stream) {
  std::vector<nb::handle> arguments;
  nb::object results;
  if (self.p->arrange(positional, nb::handle(), arguments, out, stream))
    results = self.p->run(self.h, arguments, out, stream);
  if (!results)
    throw nb::type_error("the arguments changed while they were being read");
  return results;
}

NB_MODULE(_native, module) {
  // A daemon thread, or PyTorch's cache of graphs, may hold a kernel at exit.
  nb::set_leak_warnings(false);
  module.attr("version") = braidGetVersion();
  module.def("compile", compile, "source"_a, "file_name"_a, "entry"_a.none(),
             "target"_a, "threads"_a, "weights"_a, "for_library"_a = false);
  module.def("write_library", writeLibrary);
  module.def("describe_target", describeTarget);
  module.def("describe_program", describeProgram);
  module.def("inspect", inspect, "array"_a.none());
  module.def("summarize", summarize);
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<>())
      .def("_write", [](const Profile &profile, int32_t format) {
        return toBytes(braidWriteProfile(profile.records.get(), format));
      });
  module.def(
      "activate",
      [](const Profile *profile) {
        Profile::active = profile ? profile->records : nullptr;
      },
      "profile"_a.none());
  static PyType_Slot slots[] = {
      {Py_tp_call, reinterpret_cast<void *>(callSlot)}, {0, nullptr}};
  nb::class_<Kernel>(module, "Kernel", nb::type_slots(slots))
      .def(nb::init<nb::bytes, nb::tuple, nb::list, nb::list, int32_t,
                    int32_t>())
      .def(nb::init<uintptr_t, uintptr_t, nb::list, nb::list, int32_t,
                    int32_t>())
      .def("_run", run, "arguments"_a, "out"_a.none(), "stream"_a.none());
}
