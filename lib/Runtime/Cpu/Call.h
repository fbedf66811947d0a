//===- Call.h - From a caller's descriptors to generated code ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_RUNTIME_CPU_CALL_H
#define BRAID_LIB_RUNTIME_CPU_CALL_H

#include "Crew.h"
#include "Frame.h"

#include <alloca.h>

namespace braid::runtime {

/// One input or output.
struct Operand {
  /// Its entry in the signature.
  const int64_t *entry;
  const BraidTensor *tensor;
  /// What generated code reads or writes: the caller's memory, or a copy.
  void *dense;
  bool copied;

  int32_t getType() const { return static_cast<int32_t>(entry[0]); }
  int32_t getRank() const { return static_cast<int32_t>(entry[1]); }
  int64_t getInitialInput() const { return entry[2]; }
  int64_t getCutDims() const { return entry[2] == kNone ? 0 : entry[2]; }
  const int64_t *getSizes() const { return entry + 3; }
};

struct Kernel {
  const int64_t *signature;
  Routine *body, *measure, *initialize;
  int64_t *initialized;

  size_t getOperandBytes() const {
    return sizeof(Operand) *
           (signature[kNumInputs] + signature[kNumOutputs] + 1);
  }
};

/// One call of an entry point. Each step returns false once it has reported a
/// failure. The virtual ones are those that differ on a GPU.
class Call {
public:
  /// `storage` has room for the kernel's operands.
  Call(const Kernel &kernel, BraidContext *context, void *storage);

  bool compute(const BraidTensor *arguments, const BraidTensor *results);
  bool findSizes(const BraidTensor *arguments, BraidTensor *results,
                 size_t *scratchBytes);
  /// Hands the outcome to the caller.
  int32_t finish();

  const Operand &getInput(int64_t index) const { return inputs[index]; }
  int64_t getInputPitch(int64_t index, int64_t dimension) const;
  void *getOutput(int64_t index, int64_t bytes);
  void setOutputSize(int64_t index, int64_t dimension, int64_t size);

  Crew crew;

protected:
  /// Comes after the operands are bound, if the body is going to run.
  virtual bool prepare() { return true; }
  virtual bool run(Routine *routine) { return frame.run(routine); }
  /// Whether generated code can use operand `index` where it lies.
  virtual bool isUsable(int64_t index) const;
  /// Memory that lasts for the call.
  virtual char *acquire(int64_t bytes);
  virtual bool copyIn(const Operand &input);
  virtual bool copyOut(const Operand &output);
  virtual bool copyBytes(void *to, const void *from, int64_t bytes);

  int64_t getNumBound() const {
    return numInputs + (sizesOnly ? 0 : numOutputs);
  }

  const Kernel &kernel;
  BraidContext defaults;
  BraidContext &context;
  Frame frame;
  int64_t numInputs, numOutputs;
  /// The outputs follow the inputs.
  Operand *inputs, *outputs;
  /// Set when the caller asks for sizes, and so has no outputs yet.
  bool sizesOnly = false;
  bool rehearsing = false;

private:
  bool checkContext();
  bool bind(Operand *operands, int64_t count, const BraidTensor *tensors,
            const char *kind);
  bool checkSize(const char *kind, int64_t index, int64_t dimension,
                 int64_t actual, int64_t expected);
  bool rehearse();
  bool canWriteInPlace(int64_t output) const;
  bool placeBuffers(int64_t scratchBytes);
  bool initialize();

  SpareBlock spare;
  BraidTensor *foundSizes = nullptr;
};

bool checkVersion(const Kernel &kernel, BraidContext *context);

/// Takes `step` in a call of `kernel`, and returns the status.
template <typename CallType, typename Step, typename... More>
int32_t enter(const Kernel &kernel, BraidContext *context, Step step,
              More... more) {
  if (!checkVersion(kernel, context))
    return BRAID_INVALID_ARGUMENT;
  void *storage = alloca(kernel.getOperandBytes());
  CallType call(kernel, context, storage, more...);
  step(call);
  return call.finish();
}

} // namespace braid::runtime

#endif // BRAID_LIB_RUNTIME_CPU_CALL_H
