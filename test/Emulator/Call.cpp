//===- Call.cpp - The call that a failed assertion makes ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

namespace braid::emulator {

static std::string readString(const DeviceMemory &global, uint64_t address) {
  std::string text;
  for (; global.contains(address) && *global.at(address, 1); ++address)
    text += static_cast<char>(*global.at(address, 1));
  return text;
}

/// An argument is kept in a register of its name.
static Action decodeArgument(Decoder &d) {
  Type type = d.takeType();
  const Operand &place = d.next();
  if (place.kind != Operand::Address || place.items[0].value)
    d.unsupported();
  Value to = d.destination(place.items[0], type, /*loose=*/true);
  Value from = d.source(d.next(), type, /*loose=*/true);
  return [=](Warp &warp, Mask active) {
    for (int lane : Lanes{active})
      warp.set(to, lane, warp.get(from, lane));
  };
}

Action decodeCall(Decoder &d) {
  if (d.name == "st" && d.take("param"))
    return decodeArgument(d);
  if (d.name != "call")
    return {};
  d.take("uni");
  if (d.peek().kind == Operand::List)
    d.next();
  if (std::string_view callee = d.next().name; callee != "__assertfail")
    fail("a call of '", callee, "' is not emulated");
  // The message, the file, the line, the function and the size of a character.
  std::vector<Operand> arguments = d.nextList();
  if (arguments.size() != 5)
    fail("__assertfail takes five arguments");
  Value message = d.source(arguments[0], kB64);
  Value file = d.source(arguments[1], kB64);
  Value line = d.source(arguments[2], kB32);
  return [=](Warp &warp, Mask active) {
    const DeviceMemory &global = warp.block->global;
    int lane = *Lanes{active};
    throw Fault{concat("assertion failed in lane ", lane, " at ",
                       readString(global, warp.get(file, lane)), ":",
                       warp.get(line, lane), ": ",
                       readString(global, warp.get(message, lane))),
                /*isAssertion=*/true};
  };
}

} // namespace braid::emulator
