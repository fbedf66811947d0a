//===- Call.cpp - From a caller's descriptors to generated code -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Call.h"
#include "Layout.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <sched.h>
#include <unistd.h>

namespace braid::runtime {

Call::Call(const Kernel &kernel, BraidContext *given, void *storage)
    : kernel(kernel), context(given ? *given : (defaults = {})), frame(context),
      numInputs(kernel.signature[kNumInputs]),
      numOutputs(kernel.signature[kNumOutputs]),
      inputs(static_cast<Operand *>(storage)), outputs(inputs + numInputs) {
  frame.call = this;
  const int64_t *entry = kernel.signature + kNumSignatureFields;
  for (int64_t i = 0; i < numInputs + numOutputs; ++i) {
    inputs[i] = {entry, nullptr, nullptr, false};
    entry = inputs[i].getSizes() + inputs[i].getRank();
  }
}

int32_t Call::finish() {
  if (frame.status == BRAID_OK)
    context.message[0] = '\0';
  else
    snprintf(context.message, sizeof(context.message), "%s", frame.message);
  return frame.status;
}

bool Call::checkSize(const char *kind, int64_t index, int64_t dimension,
                     int64_t actual, int64_t expected) {
  return actual == expected ||
         frame.report(BRAID_INVALID_ARGUMENT,
                      "dimension %" PRId64 " of %s %" PRId64 " is %" PRId64
                      ", expected %" PRId64,
                      dimension, kind, index, actual, expected);
}

bool Call::checkContext() {
  if (context.threads < 0 || context.threads > kMaxThreads)
    return frame.report(BRAID_INVALID_ARGUMENT,
                        "the thread count is %d; it must be from 0 to %d",
                        context.threads, kMaxThreads);
  for (void *field : context.reserved)
    if (field)
      return frame.report(BRAID_INVALID_ARGUMENT,
                          "the context's reserved fields must be null");
  return true;
}

bool Call::bind(Operand *operands, int64_t count, const BraidTensor *tensors,
                const char *kind) {
  for (int64_t i = 0; i < count; ++i) {
    auto reject = [&](const char *problem) {
      return frame.report(BRAID_INVALID_ARGUMENT, "%s %" PRId64 " %s", kind, i,
                          problem);
    };
    if (!tensors)
      return reject("is missing");
    Operand &operand = operands[i];
    const BraidTensor &tensor = tensors[i];
    if (tensor.type != operand.getType() || tensor.rank != operand.getRank())
      return frame.report(BRAID_INVALID_ARGUMENT,
                          "%s %" PRId64 " has type %s and rank %d, expected "
                          "type %s and rank %d",
                          kind, i, getTypeName(tensor.type), tensor.rank,
                          getTypeName(operand.getType()), operand.getRank());
    if (tensor.rank && !tensor.sizes)
      return reject("has no sizes");
    for (int d = 0; d < tensor.rank; ++d) {
      int64_t expected = operand.getSizes()[d];
      if (tensor.sizes[d] < 0)
        return reject("has a negative size");
      if (expected != kNone &&
          !checkSize(kind, i, d, tensor.sizes[d], expected))
        return false;
    }
    if (getDenseBytes(tensor) < 0)
      return reject("has more elements than can be addressed");
    // Sizes may depend on scalars, so those are always read.
    bool used = !sizesOnly || kernel.signature[kSizesNeedData] || !tensor.rank;
    if (used && !tensor.data && getDenseBytes(tensor))
      return reject("has no data");
    operand.tensor = &tensor;
    operand.dense = tensor.data;
  }
  return true;
}

/// Checks all that depends on sizes alone, and measures the scratch.
bool Call::rehearse() {
  rehearsing = true;
  frame.arena.rehearse();
  bool passed = run(kernel.measure);
  rehearsing = false;
  return passed;
}

bool Call::isUsable(int64_t index) const {
  const Operand &operand = inputs[index];
  return getPitch(*operand.tensor, index < numInputs ? operand.getCutDims() : 0,
                  0) != kNone;
}

int64_t Call::getInputPitch(int64_t index, int64_t dimension) const {
  const Operand &input = inputs[index];
  return isUsable(index)
             ? getPitch(*input.tensor, input.getCutDims(), dimension)
             : input.tensor->sizes[dimension];
}

char *Call::acquire(int64_t bytes) {
  char *memory = spare.acquire(bytes);
  if (!memory)
    frame.report(BRAID_OUT_OF_MEMORY, "cannot allocate %" PRId64 " bytes",
                 bytes);
  return memory;
}

bool Call::copyIn(const Operand &input) {
  copyToDense(*input.tensor, input.dense);
  return true;
}

bool Call::copyOut(const Operand &output) {
  copyFromDense(output.dense, *output.tensor);
  return true;
}

bool Call::copyBytes(void *to, const void *from, int64_t bytes) {
  memcpy(to, from, bytes);
  return true;
}

bool Call::canWriteInPlace(int64_t output) const {
  const Operand &operand = outputs[output];
  if (!isUsable(numInputs + output))
    return false;
  for (int64_t i = 0; i < numInputs; ++i) {
    bool updated = i == operand.getInitialInput() &&
                   inputs[i].tensor->data == operand.tensor->data;
    if (!updated && !inputs[i].copied &&
        overlap(*inputs[i].tensor, *operand.tensor))
      return false;
  }
  return true;
}

/// Gives the arena its block, and a dense copy to each operand that needs one.
bool Call::placeBuffers(int64_t scratchBytes) {
  char *scratch = sizesOnly ? nullptr : static_cast<char *>(context.scratch);
  if (scratch && scratchBytes) {
    auto address = reinterpret_cast<intptr_t>(scratch);
    int64_t padding = frame.arena.align(address) - address;
    if (context.scratchBytes < static_cast<size_t>(padding + scratchBytes))
      return frame.report(BRAID_INVALID_ARGUMENT,
                          "the scratch has %zu bytes, but this call needs "
                          "%" PRId64,
                          context.scratchBytes, padding + scratchBytes);
    scratch += padding;
  }

  int64_t numOperands = getNumBound();
  int64_t ownBytes = scratch ? 0 : scratchBytes;
  for (int64_t i = 0; i < numOperands; ++i) {
    Operand &operand = inputs[i];
    operand.copied =
        i < numInputs ? !isUsable(i) : !canWriteInPlace(i - numInputs);
    // With strides of zero, a small array can have a copy of any size.
    int64_t bytes = std::min(getDenseBytes(*operand.tensor), kMaxBytes);
    if (operand.copied)
      ownBytes = std::min(ownBytes + frame.arena.align(bytes), kMaxBytes);
  }
  char *own = ownBytes ? acquire(ownBytes) : nullptr;
  if (ownBytes && !own)
    return false;

  for (int64_t i = 0; i < numOperands; ++i) {
    Operand &operand = inputs[i];
    if (!operand.copied)
      continue;
    operand.dense = own;
    own += frame.arena.align(getDenseBytes(*operand.tensor));
    if (i < numInputs && !copyIn(operand))
      return false;
  }
  // Buffers whose sizes depend on data are not rehearsed, but may fit too.
  if (!scratch)
    scratchBytes += std::max<int64_t>(spare.getBytes() - ownBytes, 0);
  frame.arena.reset(scratch ? scratch : own, scratchBytes);
  return true;
}

/// Runs the module's work on constants if no call has yet. While it runs, the
/// flag holds the process's id, so that a child forked meanwhile takes over
/// where a mutex would stay locked.
bool Call::initialize() {
  constexpr int64_t kDone = -1;
  if (!kernel.initialize)
    return true;
  for (;;) {
    int64_t owner = __atomic_load_n(kernel.initialized, __ATOMIC_ACQUIRE);
    if (owner == kDone)
      return true;
    if (owner != getpid() &&
        __atomic_compare_exchange_n(kernel.initialized, &owner, getpid(), false,
                                    __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
      break;
    sched_yield();
  }
  // An empty arena takes this work's intermediates from the heap.
  frame.arena.reset(nullptr, 0);
  frame.initializing = true;
  bool passed = frame.run(kernel.initialize);
  frame.initializing = false;
  __atomic_store_n(kernel.initialized, passed ? kDone : 0, __ATOMIC_RELEASE);
  return passed;
}

bool Call::compute(const BraidTensor *arguments, const BraidTensor *results) {
  if (!checkContext() || !bind(inputs, numInputs, arguments, "input") ||
      !bind(outputs, numOutputs, results, "output") || !prepare() ||
      !rehearse())
    return false;
  int64_t scratchBytes = frame.arena.getPeak();
  if (!initialize() || !placeBuffers(scratchBytes) || !run(kernel.body))
    return false;
  for (int64_t i = 0; i < numOutputs; ++i)
    if (outputs[i].copied && !copyOut(outputs[i]))
      return false;
  // The next such call then finds its pages mapped.
  if (frame.arena.getOverflow() > 0 && spare.getBytes() && !context.scratch)
    spare.acquire(spare.getBytes() + frame.arena.getOverflow() * 5 / 4);
  return true;
}

bool Call::findSizes(const BraidTensor *arguments, BraidTensor *results,
                     size_t *scratchBytes) {
  sizesOnly = true;
  foundSizes = results;
  if (!checkContext() || !bind(inputs, numInputs, arguments, "input"))
    return false;
  for (int64_t i = 0; results && i < numOutputs; ++i) {
    results[i].type = outputs[i].getType();
    results[i].rank = outputs[i].getRank();
    if (results[i].rank && !results[i].sizes)
      return frame.report(BRAID_INVALID_ARGUMENT,
                          "output %" PRId64 " has no room for its sizes", i);
    for (int d = 0; d < results[i].rank; ++d)
      results[i].sizes[d] = outputs[i].getSizes()[d];
  }
  if (!rehearse())
    return false;
  int64_t peak = frame.arena.getPeak();
  // The slack lets the caller's block start at any address.
  if (scratchBytes)
    *scratchBytes = peak ? peak + frame.arena.alignment : 0;
  if (!results || !kernel.signature[kSizesNeedData])
    return true;
  return prepare() && initialize() && placeBuffers(peak) && run(kernel.body);
}

void *Call::getOutput(int64_t index, int64_t bytes) {
  if (rehearsing)
    return nullptr;
  // An output of the wrong size is never written: setOutputSize rejects it.
  const Operand &output = outputs[index];
  bool usable = !sizesOnly && bytes == getDenseBytes(*output.tensor);
  void *memory = usable ? output.dense : frame.allocate(bytes);
  int64_t input = output.getInitialInput();
  if (input != kNone && bytes && memory != inputs[input].dense &&
      !copyBytes(memory, inputs[input].dense, bytes))
    frame.unwind();
  return memory;
}

void Call::setOutputSize(int64_t index, int64_t dimension, int64_t size) {
  if (size < 0) {
    frame.report(BRAID_CHECK_FAILED,
                 "dimension %" PRId64 " of output %" PRId64
                 " comes to %" PRId64,
                 dimension, index, size);
    frame.unwind();
  }
  if (foundSizes)
    foundSizes[index].sizes[dimension] = size;
  if (!sizesOnly && !checkSize("output", index, dimension,
                               outputs[index].tensor->sizes[dimension], size))
    frame.unwind();
}

bool checkVersion(const Kernel &kernel, BraidContext *context) {
  int64_t version = kernel.signature[kRuntimeVersion];
  if (version != kVersion && context)
    snprintf(context->message, sizeof(context->message),
             "this kernel needs version %" PRId64
             " of Braid's runtime, but is linked with version %" PRId64,
             version, kVersion);
  return version == kVersion;
}

int32_t braidRtCall(const BraidTensor *inputs, const BraidTensor *outputs,
                    BraidContext *context, const int64_t *signature,
                    Routine *body, Routine *measure, Routine *initialize,
                    int64_t *initialized) {
  BraidProfile *profile = context ? context->profile : nullptr;
  int64_t begin = profile ? getNanoseconds() : 0;
  int32_t status =
      enter<Call>({signature, body, measure, initialize, initialized}, context,
                  [&](Call &call) { call.compute(inputs, outputs); });
  if (profile)
    profile->record(profile, {begin, getNanoseconds()});
  return status;
}

int32_t braidRtSizes(const BraidTensor *inputs, BraidTensor *outputs,
                     size_t *scratchBytes, BraidContext *context,
                     const int64_t *signature, Routine *body, Routine *measure,
                     Routine *initialize, int64_t *initialized) {
  return enter<Call>(
      {signature, body, measure, initialize, initialized}, context,
      [&](Call &call) { call.findSizes(inputs, outputs, scratchBytes); });
}

void *braidRtInput(int64_t input) {
  return Frame::current().call->getInput(input).dense;
}

int64_t braidRtInputSize(int64_t input, int64_t dimension) {
  return Frame::current().call->getInput(input).tensor->sizes[dimension];
}

int64_t braidRtInputPitch(int64_t input, int64_t dimension) {
  return Frame::current().call->getInputPitch(input, dimension);
}

void *braidRtOutput(int64_t output, int64_t bytes) {
  return Frame::current().call->getOutput(output, bytes);
}

void braidRtOutputSize(int64_t output, int64_t dimension, int64_t size) {
  Frame::current().call->setOutputSize(output, dimension, size);
}

} // namespace braid::runtime
