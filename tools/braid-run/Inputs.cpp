//===- Inputs.cpp - The arrays that a function is run on ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Inputs.h"

#include "braid/Execution/Npy.h"
#include "braid/Runtime/Runtime.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;

namespace braid {

static Expected<Array> parseScalar(StringRef text, const Parameter &parameter) {
  Expected<Array> scalar = Array::allocate(parameter);
  if (!scalar)
    return scalar;
  double real = 0;
  int64_t integer = 0;
  int64_t bits = parameter.type == BRAID_I1
                     ? 1
                     : 8 * runtime::getElementBytes(parameter.type);
  if (scalar->isFloat() && !text.getAsDouble(real))
    scalar->set(0, real);
  else if (!text.getAsInteger(10, integer) &&
           (isUIntN(bits, integer) || (bits > 1 && isIntN(bits, integer))))
    scalar->setInteger(0, integer);
  else
    return createStringError("it is neither a file nor a value of type " +
                             parameter.str());
  return scalar;
}

static Expected<Array> readInput(StringRef name, const Parameter &parameter) {
  auto file = MemoryBuffer::getFile(name, /*IsText=*/false,
                                    /*RequiresNullTerminator=*/false);
  if (file)
    return parseNpy((*file)->getBuffer(), parameter);
  if (parameter.shape.empty() && !name.ends_with(".npy"))
    return parseScalar(name, parameter);
  return errorCodeToError(file.getError());
}

Expected<std::vector<Array>> readInputs(ArrayRef<Parameter> parameters,
                                        ArrayRef<std::string> files) {
  if (files.size() < parameters.size())
    return createStringError(formatv(
        "input {0} ({1}) is missing: the function takes {2}, but --input names "
        "{3}",
        files.size(), parameters[files.size()].str(), parameters.size(),
        files.size()));
  if (files.size() > parameters.size())
    return createStringError(formatv(
        "too many inputs: the function takes {0}, but --input names {1}",
        parameters.size(), files.size()));
  std::vector<Array> inputs(files.size());
  for (size_t i = 0; i < files.size(); ++i)
    if (Error error = readInput(files[i], parameters[i]).moveInto(inputs[i]))
      return createStringError(formatv("input {0}, '{1}': {2}", i, files[i],
                                       toString(std::move(error))));
  return inputs;
}

Expected<std::vector<Array>> drawInputs(ArrayRef<Parameter> parameters,
                                        ArrayRef<int64_t> sizes,
                                        uint64_t seed) {
  size_t numDynamic = 0;
  for (const Parameter &parameter : parameters)
    numDynamic += count_if(parameter.shape, mlir::ShapedType::isDynamic);
  if (sizes.size() != 1 && sizes.size() != numDynamic)
    return createStringError(
        formatv("the inputs have {0} dynamic sizes, but --sizes gives {1}",
                numDynamic, sizes.size()));
  if (any_of(sizes, [](int64_t size) { return size < 0; }))
    return createStringError("--sizes holds a negative size");

  std::vector<Array> inputs;
  Random seeds(seed);
  size_t next = 0;
  for (Parameter parameter : parameters) {
    for (int64_t &size : parameter.shape)
      if (mlir::ShapedType::isDynamic(size))
        size = sizes[next++ % sizes.size()];
    if (Error error =
            Array::allocate(parameter).moveInto(inputs.emplace_back()))
      return error;
  }
  // A vector or a scalar may be a variance, whose root must exist.
  for (Array &input : inputs)
    input.randomize(seeds.next(), input.getShape().size() > 1 ? -1 : 0, 1);
  return inputs;
}

} // namespace braid
