//===- Kernel.cpp - Calling a loaded kernel from Python -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

#include "braid/Runtime/Runtime.h"

#include <algorithm>
#include <cstring>

namespace braid::python {

nb::bytes toBytes(BraidBytes bytes) {
  std::unique_ptr<BraidBytes, void (*)(BraidBytes *)> owner(
      &bytes, [](BraidBytes *owned) { braidFree(*owned); });
  return nb::bytes(bytes.data, bytes.size);
}

void raiseIf(bool failed, BraidBytes messages) {
  nb::bytes text = toBytes(messages);
  if (!failed)
    return;
  nb::object message = text.attr("decode")("utf-8", "replace").attr("strip")();
  PyErr_SetObject(PyExc_ValueError, message.ptr());
  throw nb::python_error();
}

Operand::Operand(nb::handle operand)
    : name(operand.attr("name")), type(nb::cast<int>(operand.attr("type"))),
      dataType{nb::cast<uint8_t>(operand.attr("dlpack_code")),
               static_cast<uint8_t>(8 * runtime::getElementBytes(type)), 1},
      isScalar(nb::cast<bool>(operand.attr("scalar"))),
      argument(operand.attr("argument").is_none()
                   ? -1
                   : nb::cast<int>(operand.attr("argument"))) {
  for (nb::handle size : nb::getattr(operand, "shape"))
    shape.push_back(size.is_none() ? -1 : nb::cast<int64_t>(size));
}

Kernel::Kernel(uintptr_t function, uintptr_t sizes, nb::list givenInputs,
               nb::list givenOutputs, int32_t deviceType, int32_t threads)
    : deviceType(deviceType), threads(threads),
      // NOLINTBEGIN(performance-no-int-to-ptr): ctypes gives integers.
      function(reinterpret_cast<BraidFunction *>(function)),
      findSizes(reinterpret_cast<BraidSizesFunction *>(sizes)) {
  // NOLINTEND(performance-no-int-to-ptr)
  for (nb::handle input : givenInputs)
    numDimensions += inputs.emplace_back(input).shape.size();
  for (nb::handle given : givenOutputs) {
    const Operand &output = outputs.emplace_back(given);
    numDimensions += output.shape.size();
    numResults += output.argument < 0;
    for (int64_t size : output.shape)
      hasStaticResults &= size >= 0 || output.argument >= 0;
  }
}

std::vector<const void *> getAddresses(nb::tuple weights,
                                       std::vector<nb::object> &capsules) {
  std::vector<const void *> addresses;
  for (nb::handle weight : weights) {
    Array array = borrow(weight, getLibrary(weight));
    if (array.tensor.device.device_type != kCpu || !array.isDense())
      throw nb::value_error("a weight must be dense and in the host's memory");
    addresses.push_back(array.getData());
    capsules.push_back(std::move(array.capsule));
  }
  return addresses;
}

Kernel::Kernel(nb::bytes givenProgram, nb::tuple givenWeights,
               nb::list givenInputs, nb::list givenOutputs, int32_t deviceType,
               int32_t threads)
    : Kernel(0, 0, std::move(givenInputs), std::move(givenOutputs), deviceType,
             threads) {
  program = std::move(givenProgram);
  weights = std::move(givenWeights);
  std::vector<const void *> addresses = getAddresses(weights, capsules);
  BraidBytes messages{};
  const char *bytes = program.c_str();
  size_t size = program.size();
  {
    nb::gil_scoped_release released;
    loaded.reset(braidLoad(bytes, size, addresses.data(),
                           static_cast<int32_t>(addresses.size()), &messages));
  }
  raiseIf(!loaded, messages);
  function = braidGetFunction(loaded.get());
  findSizes = braidGetSizesFunction(loaded.get());
}

bool Kernel::arrange(nb::handle positional, nb::handle keywords,
                     std::vector<nb::handle> &arguments, nb::handle &out,
                     nb::handle &stream) const {
  arguments.reserve(inputs.size());
  for (nb::handle argument : nb::borrow<nb::tuple>(positional))
    arguments.push_back(argument);
  size_t count = arguments.size();
  if (!keywords || count > inputs.size())
    return count == inputs.size();
  arguments.resize(inputs.size());
  for (auto [key, value] : nb::borrow<nb::dict>(keywords)) {
    size_t index = count;
    while (index < inputs.size() && !inputs[index].name.equal(key))
      ++index;
    if (index < inputs.size())
      arguments[index] = value;
    else if (PyUnicode_CompareWithASCIIString(key.ptr(), "out") == 0)
      out = value;
    else if (PyUnicode_CompareWithASCIIString(key.ptr(), "stream") == 0)
      stream = value;
    else
      return false;
  }
  return std::all_of(arguments.begin(), arguments.end(),
                     [](nb::handle argument) { return argument.is_valid(); });
}

/// What `step` returns, or false if an array's library refuses it. The Python
/// subclass then meets the same refusal, and adds the operand's name.
template <typename Step>
static bool attempt(Step step) {
  try {
    return step();
  } catch (const nb::python_error &error) {
    if (!error.matches(PyExc_Exception))
      throw;
    return false;
  } catch (const nb::builtin_exception &) {
    return false;
  }
}

/// The descriptors of one call. Each step says whether its operands fit.
class Call {
public:
  Call(const Kernel &kernel, nb::handle self,
       const std::vector<nb::handle> &arguments)
      : kernel(kernel), self(self), arguments(arguments),
        tensors(kernel.inputs.size() + kernel.outputs.size()),
        words(2 * kernel.numDimensions + kernel.inputs.size()),
        nextWord(words.data()) {
    owners.reserve(tensors.size());
    context.threads = kernel.threads;
  }

  bool chooseStream(nb::handle stream);
  bool bindInputs();
  bool bindOutputs(nb::handle out);
  nb::object finish();

private:
  int64_t *takeWords(size_t count) {
    return std::exchange(nextWord, nextWord + count);
  }
  BraidTensor *getOutputs() { return tensors.data() + kernel.inputs.size(); }

  bool bindNumber(const Operand &operand, nb::handle object,
                  BraidTensor &tensor);
  bool bindArray(const Operand &operand, nb::handle object, BraidTensor &tensor,
                 bool isWritten, bool isNew = false);
  void check(int32_t status);

  const Kernel &kernel;
  nb::handle self;
  const std::vector<nb::handle> &arguments;
  std::vector<BraidTensor> tensors;
  /// Sizes, strides and scalars, which no other thread can change meanwhile.
  std::vector<int64_t> words;
  int64_t *nextWord;
  std::vector<nb::object> owners, results;
  /// The caller's PyTorch tensors that the kernel writes.
  std::vector<nb::handle> written;
  /// Results are of the library of this argument.
  nb::handle like = Py_None;
  Library library;
  /// The number of the device, once an array has fixed it.
  int32_t device = -1;
  nb::object dlpackStream;
  BraidContext context{};
};

bool Call::chooseStream(nb::handle stream) {
  for (size_t i = 0; i < arguments.size() && !library.isTorch; ++i) {
    if (kernel.inputs[i].isScalar)
      continue;
    Library own = getLibrary(arguments[i]);
    if (own.isArray && (!library.isArray || own.isTorch))
      std::tie(like, library) = std::pair(arguments[i], own);
  }
  if (!library.isArray)
    library = getLibrary(like);
  bool isGiven = stream && !stream.is_none();
  if (kernel.deviceType == kCpu)
    return !isGiven;

  if (isGiven) {
    uintptr_t handle = 0;
    if (!nb::try_cast(stream, handle, /*convert=*/false))
      return false;
    context.stream = reinterpret_cast<void *>(handle);
  } else if (library.api) {
    nb::dlpack::device place = borrow(like, library).tensor.device;
    if (place.device_type != kCuda)
      return false;
    context.stream = getCurrentStream(library, place);
  }
  // DLPack forbids 0, and spells the default stream as 1.
  dlpackStream = nb::int_(
      std::max<uintptr_t>(reinterpret_cast<uintptr_t>(context.stream), 1));
  return true;
}

bool Call::bindNumber(const Operand &operand, nb::handle object,
                      BraidTensor &tensor) {
  tensor = {takeWords(1), operand.type, 0, nullptr, nullptr};
  auto store = [&](auto value) {
    bool fits = nb::try_cast(object, value, /*convert=*/false);
    std::memcpy(tensor.data, &value, sizeof(value));
    return fits;
  };
  if (operand.dataType.code == uint8_t(nb::dlpack::dtype_code::UInt))
    return false;
  switch (operand.type) {
  case BRAID_F32: {
    double wide = 0;
    bool fits = nb::try_cast(object, wide, /*convert=*/false);
    auto value = static_cast<float>(wide);
    std::memcpy(tensor.data, &value, sizeof(value));
    return fits;
  }
  case BRAID_F64:
    return store(double());
  case BRAID_I32:
    return store(int32_t());
  case BRAID_I64:
    return store(int64_t());
  default:
    return false;
  }
}

bool Call::bindArray(const Operand &operand, nb::handle object,
                     BraidTensor &tensor, bool isWritten, bool isNew) {
  Library own = getLibrary(object);
  if (!own.isArray || (own.isTorch && !isNew && hasHiddenState(object)))
    return false;
  // NumPy has no bf16 or f8 of its own, and shares only the bits of another's.
  uint8_t code = operand.dataType.code;
  bool isForeign = !own.api && (operand.type == BRAID_BF16 ||
                                code > uint8_t(nb::dlpack::dtype_code::Bool));
  if (isForeign)
    object = owners.emplace_back(getHelper("disguise")(object));
  Array array =
      borrow(object, own, operand.isScalar ? nb::handle() : dlpackStream);
  const dltensor &given = array.tensor;
  size_t rank = operand.shape.size();
  bool isDisguised =
      isForeign && given.dtype.bits == operand.dataType.bits &&
      nb::getattr(object, "dlpack_code", nb::none()).equal(nb::int_(code));
  if ((given.dtype != operand.dataType && !isDisguised) ||
      static_cast<size_t>(given.ndim) != rank ||
      (isWritten && array.isReadOnly) ||
      given.device.device_type != (operand.isScalar ? kCpu : kernel.deviceType))
    return false;
  if (given.device.device_type != kCpu) {
    if (device >= 0 && device != given.device.device_id)
      return false;
    device = given.device.device_id;
  }
  int64_t *sizes = takeWords(rank), *strides = nullptr;
  std::copy_n(given.shape, rank, sizes);
  if (given.strides)
    std::copy_n(given.strides, rank, strides = takeWords(rank));
  tensor = {given.data ? array.getData() : nullptr, operand.type, given.ndim,
            sizes, strides};
  owners.push_back(std::move(array.capsule));
  if (own.isTorch && isWritten && !isNew)
    written.push_back(object);
  return true;
}

bool Call::bindInputs() {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Operand &operand = kernel.inputs[i];
    PyObject *object = arguments[i].ptr();
    bool isWritten = std::any_of(
        kernel.outputs.begin() + kernel.numResults, kernel.outputs.end(),
        [&](const Operand &output) { return output.argument == int(i); });
    bool isNumber = PyFloat_CheckExact(object) || PyLong_CheckExact(object);
    if (operand.isScalar && isNumber
            ? !bindNumber(operand, object, tensors[i])
            : !bindArray(operand, object, tensors[i], isWritten))
      return false;
  }
  return true;
}

void Call::check(int32_t status) {
  if (status == BRAID_OK)
    return;
  nb::list given;
  for (nb::handle argument : arguments)
    given.append(argument);
  nb::object error =
      self.attr("_explain")(status, nb::bytes(context.message), given);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

bool Call::bindOutputs(nb::handle out) {
  BraidTensor *outputs = getOutputs();
  size_t count = kernel.numResults;
  bool areNew = !out || out.is_none();
  if (!areNew) {
    if (nb::isinstance<nb::tuple>(out))
      for (nb::handle each : nb::borrow<nb::tuple>(out))
        results.push_back(nb::borrow(each));
    else
      results.push_back(nb::borrow(out));
    if (results.size() != count)
      return false;
  } else {
    std::vector<int64_t> sizes(kernel.numDimensions);
    int64_t *next = sizes.data();
    for (size_t i = 0; i < kernel.outputs.size(); ++i) {
      const Operand &output = kernel.outputs[i];
      outputs[i] = {nullptr, output.type, int32_t(output.shape.size()), next,
                    nullptr};
      next = std::copy(output.shape.begin(), output.shape.end(), next);
    }
    int32_t status = BRAID_OK;
    if (!kernel.hasStaticResults) {
      nb::gil_scoped_release released;
      status = kernel.findSizes(tensors.data(), outputs, nullptr, &context);
    }
    check(status);
    for (size_t i = 0; i < count; ++i)
      results.push_back(allocate(like, library,
                                 {kernel.deviceType, std::max(device, 0)},
                                 kernel.outputs[i].dataType, outputs[i]));
  }
  auto bindResults = [&] {
    for (size_t i = 0; i < count; ++i)
      if (!bindArray(kernel.outputs[i], results[i], outputs[i],
                     /*isWritten=*/true, areNew))
        return false;
    return true;
  };
  if (!attempt(bindResults))
    return false;
  for (size_t i = count; i < kernel.outputs.size(); ++i)
    outputs[i] = tensors[kernel.outputs[i].argument];
  return true;
}

nb::object Call::finish() {
  // This comes first, since a call that fails may have written a part.
  for (nb::handle tensor : written)
    markWritten(tensor);
  std::shared_ptr<BraidProfile> profile = Profile::active;
  context.profile = profile.get();
  int32_t status = BRAID_OK;
  {
    nb::gil_scoped_release released;
    status = kernel.function(tensors.data(), getOutputs(), &context);
  }
  check(status);
  if (results.size() <= 1)
    return results.empty() ? nb::none() : results.front();
  nb::list all;
  for (const nb::object &result : results)
    all.append(result);
  return nb::tuple(all);
}

nb::object Kernel::run(nb::handle self,
                       const std::vector<nb::handle> &arguments, nb::handle out,
                       nb::handle stream) const {
  Call call(*this, self, arguments);
  bool fits =
      attempt([&] { return call.chooseStream(stream) && call.bindInputs(); }) &&
      call.bindOutputs(out);
  return fits ? call.finish() : nb::object();
}

} // namespace braid::python
