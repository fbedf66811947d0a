//===- GpuCall.cpp - A call whose buffers are on a GPU --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Cpu/Call.h"
#include "../Cpu/Layout.h"
#include "GpuSession.h"

#include <cinttypes>
#include <cstdio>
#include <cstring>

namespace braid::runtime {
namespace {

/// As cudaMalloc's, so that no row of a tile straddles a line needlessly.
constexpr int64_t kBufferAlignment = 256;

class GpuCall final : public Call {
public:
  GpuCall(const Kernel &kernel, BraidContext *context, void *storage,
          GpuProgram *program, const char *scalars);

  static GpuCall &current() {
    return static_cast<GpuCall &>(*Frame::current().call);
  }

  int32_t finish();

  /// Runs `step` on the device, unless this is a rehearsal. Unwinds if it
  /// fails.
  template <typename Step>
  void perform(Step step) {
    if (!rehearsing && !step(session, *module))
      frame.unwind();
  }

  bool claimStatus();
  void *getStatus();
  int64_t getProcessors() const {
    return session.isOpen() ? session.getProcessors() : 1;
  }
  bool checkStatus() { return !status || session.checkStatus(program, status); }

private:
  bool prepare() override;
  bool run(Routine *routine) override;
  bool isUsable(int64_t index) const override;
  char *acquire(int64_t bytes) override {
    return owned = static_cast<char *>(session.allocate(bytes));
  }
  bool copyIn(const Operand &input) override;
  bool copyOut(const Operand &output) override {
    return session.copyStrided(*output.tensor, output.dense, /*toDense=*/false,
                               status);
  }
  bool copyBytes(void *to, const void *from, int64_t bytes) override {
    return session.copy(to, from, bytes);
  }

  bool isScalar(int64_t index) const {
    return index < numInputs && scalars[index] == '1';
  }
  /// Whether it is an array of rank 0 that was passed as a scalar would be.
  bool isOnHost(const Operand &input) const {
    return !input.getRank() && session.locate(input.tensor->data) < 0;
  }
  bool checkOnDevice(const void *address, const char *name);
  bool checkOperand(int64_t index);

  GpuProgram &program;
  const char *scalars;
  GpuSession session;
  GpuModule *module = nullptr;
  char *owned = nullptr;
  /// The caller's status record, the room for one in the scratch, and the one
  /// that has been cleared for this call, if any has.
  void *givenStatus = nullptr, *ownStatus = nullptr, *status = nullptr;
};

} // namespace

GpuCall::GpuCall(const Kernel &kernel, BraidContext *context, void *storage,
                 GpuProgram *program, const char *scalars)
    : Call(kernel, context, storage), program(*program), scalars(scalars),
      session(frame) {
  frame.arena.alignment = kBufferAlignment;
  frame.arena.heap = {[](void *owner, int64_t bytes) {
                        return static_cast<GpuSession *>(owner)->allocate(
                            bytes);
                      },
                      [](void *owner, void *address) {
                        static_cast<GpuSession *>(owner)->release(address);
                      },
                      &session};
}

bool GpuCall::checkOnDevice(const void *address, const char *name) {
  int ordinal = session.locate(address);
  // What a graph allocates for itself has no memory until the graph runs.
  if (ordinal < 0)
    return session.isCapturing() ||
           frame.report(
               BRAID_INVALID_ARGUMENT,
               "%s is not in a GPU's memory, where this function needs it",
               name);
  return ordinal == session.getOrdinal() || session.isManaged(address) ||
         frame.report(BRAID_INVALID_ARGUMENT,
                      "%s is on GPU %d, but the current context is for GPU %d",
                      name, ordinal, session.getOrdinal());
}

bool GpuCall::checkOperand(int64_t index) {
  const BraidTensor &tensor = *inputs[index].tensor;
  bool isInput = index < numInputs;
  if (!getDenseBytes(tensor) || (isInput && isOnHost(inputs[index])))
    return true;
  char name[32];
  snprintf(name, sizeof(name), "%s %" PRId64, isInput ? "input" : "output",
           isInput ? index : index - numInputs);
  if (!isScalar(index))
    return checkOnDevice(tensor.data, name);
  return session.isManaged(tensor.data) ||
         frame.report(BRAID_INVALID_ARGUMENT,
                      "%s is a scalar, so it must be in the host's memory",
                      name);
}

bool GpuCall::prepare() {
  const void *someArray = nullptr;
  for (int64_t i = 0; i < getNumBound(); ++i)
    if ((i >= numInputs || inputs[i].getRank()) &&
        getDenseBytes(*inputs[i].tensor))
      someArray = inputs[i].tensor->data;
  if (!session.loadDriver() || !session.open(someArray) ||
      !(module = session.load(program)))
    return false;
  for (int64_t i = 0; i < getNumBound(); ++i)
    if (!checkOperand(i))
      return false;
  if (sizesOnly)
    return true;
  if (context.scratch && context.scratchBytes &&
      !checkOnDevice(context.scratch, "the scratch"))
    return false;

  context.gpuProgram = &program;
  if (!context.gpuStatus)
    return true;
  if (reinterpret_cast<uintptr_t>(context.gpuStatus) % sizeof(int64_t))
    return frame.report(BRAID_INVALID_ARGUMENT,
                        "the status record is not aligned to 8 bytes");
  if (!checkOnDevice(context.gpuStatus, "the status record"))
    return false;
  givenStatus = context.gpuStatus;
  return true;
}

bool GpuCall::run(Routine *routine) {
  // The scratch has the same size whether or not the caller gives a record.
  ownStatus = program.numMessages ? frame.arena.allocate(BRAID_GPU_STATUS_BYTES)
                                  : nullptr;
  return frame.run(routine);
}

bool GpuCall::claimStatus() {
  if (rehearsing || status)
    return false;
  status = givenStatus ? givenStatus : ownStatus;
  if (!status)
    status = frame.allocate(BRAID_GPU_STATUS_BYTES);
  return true;
}

void *GpuCall::getStatus() {
  if (claimStatus() && !session.fill(status, 0, BRAID_GPU_STATUS_BYTES))
    frame.unwind();
  return status;
}

bool GpuCall::isUsable(int64_t index) const {
  const BraidTensor &tensor = *inputs[index].tensor;
  if (isScalar(index) || !getDenseBytes(tensor))
    return true;
  return isDense(tensor) &&
         reinterpret_cast<uintptr_t>(tensor.data) % kGpuAlignment == 0 &&
         !(index < numInputs && isOnHost(inputs[index]));
}

bool GpuCall::copyIn(const Operand &input) {
  const BraidTensor &tensor = *input.tensor;
  if (!isOnHost(input))
    return session.copyStrided(tensor, input.dense, /*toDense=*/true, nullptr);
  // A fill takes its value now, where a graph's copy would read the host later.
  for (int64_t i = 0; i < getElementBytes(tensor.type); ++i)
    if (!session.fill(static_cast<char *>(input.dense) + i,
                      static_cast<const unsigned char *>(tensor.data)[i], 1))
      return false;
  return true;
}

int32_t GpuCall::finish() {
  if (givenStatus && !status)
    session.fill(givenStatus, 0, BRAID_GPU_STATUS_BYTES);
  if (frame.status == BRAID_OK && !givenStatus && !session.isCapturing())
    checkStatus();
  frame.arena.reset(nullptr, 0);
  if (owned)
    session.release(owned);
  return Call::finish();
}

int32_t braidRtGpuCall(const BraidTensor *inputs, const BraidTensor *outputs,
                       BraidContext *context, const int64_t *signature,
                       Routine *body, Routine *measure, GpuProgram *program,
                       const char *scalars) {
  return enter<GpuCall>(
      {signature, body, measure, nullptr, nullptr}, context,
      [&](Call &call) { call.compute(inputs, outputs); }, program, scalars);
}

int32_t braidRtGpuSizes(const BraidTensor *inputs, BraidTensor *outputs,
                        size_t *scratchBytes, BraidContext *context,
                        const int64_t *signature, Routine *body,
                        Routine *measure, GpuProgram *program,
                        const char *scalars) {
  return enter<GpuCall>(
      {signature, body, measure, nullptr, nullptr}, context,
      [&](Call &call) { call.findSizes(inputs, outputs, scratchBytes); },
      program, scalars);
}

void braidRtGpuLaunch(int64_t kernel, int64_t blocks, int64_t threads,
                      int64_t sharedBytes, void **parameters) {
  GpuCall::current().perform([&](GpuSession &session, GpuModule &module) {
    return session.launch(module, kernel, blocks, threads, sharedBytes,
                          parameters);
  });
}

int64_t braidRtGpuProcessors() { return GpuCall::current().getProcessors(); }

void *braidRtGpuStatus() { return GpuCall::current().getStatus(); }

int64_t braidRtGpuClaimStatus() { return GpuCall::current().claimStatus(); }

void *braidRtGpuGlobal(const void *host, int64_t bytes) {
  void *copy = nullptr;
  GpuCall::current().perform([&](GpuSession &session, GpuModule &module) {
    return (copy = session.getGlobal(module, host, bytes)) != nullptr;
  });
  return copy;
}

void braidRtGpuRead(void *host, const void *device, int64_t bytes) {
  GpuCall &call = GpuCall::current();
  memset(host, 0, bytes);
  call.perform([&](GpuSession &session, GpuModule &) {
    return call.checkStatus() && session.read(host, device, bytes);
  });
}

void braidRtGpuTensorMap(void *map, const void *base, int64_t rank,
                         const int64_t *sizes, const int64_t *strides,
                         const int64_t *box) {
  constexpr int64_t kEvery[] = {1, 1, 1, 1, 1};
  braidRtGpuDescribe(map, base, rank, sizes, strides, box, kEvery, 128);
}

void braidRtGpuDescribe(void *map, const void *base, int64_t rank,
                        const int64_t *sizes, const int64_t *strides,
                        const int64_t *box, const int64_t *steps,
                        int64_t swizzle) {
  GpuCall::current().perform([&](GpuSession &session, GpuModule &module) {
    return session.encodeTensorMap(module, map, base, rank, sizes, strides, box,
                                   steps, swizzle);
  });
}

} // namespace braid::runtime

__attribute__((visibility("default"))) int32_t
braidReadGpuStatus(BraidContext *context) {
  using namespace braid::runtime;
  if (!context)
    return BRAID_INVALID_ARGUMENT;
  Frame frame(*context);
  GpuSession session(frame);
  const auto *program = static_cast<const GpuProgram *>(context->gpuProgram);
  if (!program || !context->gpuStatus)
    frame.report(BRAID_INVALID_ARGUMENT,
                 "no call on a GPU has used this context with a status record");
  else if (session.loadDriver() && session.open(context->gpuStatus))
    session.checkStatus(*program, context->gpuStatus);
  snprintf(context->message, sizeof(context->message), "%s",
           frame.status ? frame.message : "");
  return frame.status;
}
