//===- Entries.cpp - The DLTI entries of a device -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Entries.h"

#include <cmath>

using namespace mlir;

namespace braid {

const char *decode(Attribute value, std::string &field) {
  auto text = dyn_cast<StringAttr>(value);
  if (!text)
    return "a string";
  field = text.str();
  return nullptr;
}

const char *decode(Attribute value, bool &field) {
  auto flag = dyn_cast<BoolAttr>(value);
  if (!flag)
    return "true or false";
  field = flag.getValue();
  return nullptr;
}

const char *decode(Attribute value, int64_t &field) {
  auto integer = dyn_cast<IntegerAttr>(value);
  field = integer ? integer.getValue().trySExtValue().value_or(0) : 0;
  return field > 0 ? nullptr : "a positive integer";
}

const char *decode(Attribute value, double &field) {
  int64_t integer = 0;
  if (auto real = dyn_cast<FloatAttr>(value))
    field = real.getValueAsDouble();
  else
    field = decode(value, integer) ? 0 : static_cast<double>(integer);
  return field > 0 && std::isfinite(field) ? nullptr : "a positive number";
}

Attribute encode(Builder &builder, const std::string &field) {
  return builder.getStringAttr(field);
}
Attribute encode(Builder &builder, bool field) {
  return builder.getBoolAttr(field);
}
Attribute encode(Builder &builder, int64_t field) {
  return builder.getI64IntegerAttr(field);
}
Attribute encode(Builder &builder, double field) {
  return builder.getF64FloatAttr(field);
}

static TargetSystemSpecAttr getSystem(Operation *module) {
  return module->getAttrOfType<TargetSystemSpecAttr>(
      DLTIDialect::kTargetSystemDescAttrName);
}

DataLayoutEntryListRef getEntries(ModuleOp module, StringRef name) {
  TargetSystemSpecAttr system = getSystem(module);
  if (!system)
    return {};
  std::optional<TargetDeviceSpecInterface> device =
      system.getDeviceSpecForDeviceID(
          StringAttr::get(module.getContext(), name));
  return device ? device->getEntries() : DataLayoutEntryListRef();
}

bool hasKey(DataLayoutEntryInterface entry, StringRef key) {
  auto name = dyn_cast<StringAttr>(entry.getKey());
  return name && name == key;
}

void setEntries(ModuleOp module, StringRef name,
                DataLayoutEntryListRef entries) {
  MLIRContext *context = module.getContext();
  SmallVector<DataLayoutEntryInterface> devices;
  if (!entries.empty())
    devices.push_back(
        DataLayoutEntryAttr::get(StringAttr::get(context, name),
                                 TargetDeviceSpecAttr::get(context, entries)));
  if (TargetSystemSpecAttr system = getSystem(module))
    for (DataLayoutEntryInterface device : system.getEntries())
      if (!hasKey(device, name))
        devices.push_back(device);
  if (devices.empty())
    module->removeAttr(DLTIDialect::kTargetSystemDescAttrName);
  else
    module->setAttr(DLTIDialect::kTargetSystemDescAttrName,
                    TargetSystemSpecAttr::get(context, devices));
}

Attribute getEntry(ModuleOp module, StringRef device, StringRef key) {
  for (DataLayoutEntryInterface entry : getEntries(module, device))
    if (hasKey(entry, key))
      return entry.getValue();
  return nullptr;
}

} // namespace braid
