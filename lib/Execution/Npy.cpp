//===- Npy.cpp - NumPy's .npy files ---------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/Npy.h"

#include "braid/Runtime/Runtime.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Regex.h"

#include <cstring>

using namespace llvm;

namespace braid {

constexpr StringLiteral kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;

namespace {
struct Header {
  bool bigEndian = false;
  /// NumPy's code for the type, such as `f4`.
  std::string code;
  bool fortranOrder = false;
  SmallVector<int64_t> shape;
};
} // namespace

/// Takes the header off the front of `file`.
static Expected<Header> parseHeader(StringRef &file) {
  if (file.empty())
    return createStringError("the file is empty");
  if (file.starts_with("PK"))
    return createStringError(
        "this is a zip archive, such as a .npz; save one array with np.save");
  if (!file.consume_front(kMagic.take_front(file.size())))
    return createStringError("not a .npy file");
  // The version takes two bytes, and the header's length two or four.
  size_t lengthBytes = file.starts_with("\x01") ? 2 : 4;
  if (file.size() < 2 + lengthBytes)
    return createStringError("the file is cut short in its header");
  if (file[0] < 1 || file[0] > 3)
    return createStringError("unknown .npy version %d", file[0]);
  size_t length = lengthBytes == 2 ? support::endian::read16le(file.data() + 2)
                                   : support::endian::read32le(file.data() + 2);
  file = file.drop_front(2 + lengthBytes);
  if (file.size() < length)
    return createStringError("the file is cut short in its header");
  StringRef text = file.take_front(length);
  file = file.drop_front(length);

  SmallVector<StringRef> type, order, shape;
  if (!Regex(R"(['"]fortran_order['"] *: *(True|False))").match(text, &order) ||
      !Regex(R"(['"]shape['"] *: *\(([^)]*)\))").match(text, &shape))
    return createStringError("the .npy header is damaged");
  if (!Regex(R"(['"]descr['"] *: *['"]([<>|=]?)([a-zA-Z][0-9]+)['"])")
           .match(text, &type))
    return createStringError("the elements are not plain numbers");
  Header header{type[1] == ">", type[2].str(), order[1] == "True", {}};
  for (StringRef size : split(shape[1], ','))
    if (!size.trim().empty() &&
        (size.trim(" L").getAsInteger(10, header.shape.emplace_back()) ||
         header.shape.back() < 0))
      return createStringError("the .npy header's shape is damaged");
  return header;
}

/// The code of the files that hold `parameter`'s type.
static std::string getCode(const Parameter &parameter) {
  std::string bytes = std::to_string(runtime::getElementBytes(parameter.type));
  switch (parameter.type) {
  case BRAID_BF16:
    return "f4";
  case BRAID_F16:
  case BRAID_F32:
  case BRAID_F64:
    return "f" + bytes;
  case BRAID_I1:
    return "b1";
  default:
    return (parameter.isUnsigned ? "u" : "i") + bytes;
  }
}

/// NumPy's name for a code, such as `float32`.
static std::string getName(StringRef code) {
  static const std::pair<char, const char *> kinds[] = {
      {'f', "float"}, {'i', "int"}, {'u', "uint"}, {'c', "complex"}};
  uint64_t bytes = 0;
  for (auto [kind, name] : kinds)
    if (code.front() == kind && !code.drop_front().getAsInteger(10, bytes))
      return name + std::to_string(8 * bytes);
  return code == "b1" ? "bool" : code.str();
}

static std::string formatShape(ArrayRef<int64_t> shape) {
  return formatv("({0}{1})", make_range(shape.begin(), shape.end()),
                 shape.size() == 1 ? "," : "");
}

/// Copies `data` to `array`, in row-major order and the host's byte order.
static void decode(const Header &header, const char *data, Array &array) {
  int64_t element = runtime::getElementBytes(array.getType());
  MutableArrayRef<char> bytes = array.getBytes();
  if (!header.fortranOrder) {
    std::memcpy(bytes.data(), data, bytes.size());
  } else {
    for (int64_t i = 0; i < array.size(); ++i) {
      int64_t source = 0, rest = i;
      for (int64_t size : reverse(header.shape)) {
        source = source * size + rest % size;
        rest /= size;
      }
      std::memcpy(&bytes[i * element], data + source * element, element);
    }
  }
  if (header.bigEndian)
    for (char *at = bytes.begin(); at != bytes.end(); at += element)
      std::reverse(at, at + element);
  if (array.getType() == BRAID_I1)
    for (char &flag : bytes)
      flag = static_cast<char>(flag != 0);
}

Expected<Array> parseNpy(StringRef file, const Parameter &expected) {
  Expected<Header> header = parseHeader(file);
  if (!header)
    return header.takeError();

  // MLIR's integers have no sign. ml_dtypes saves its bf16 as raw bytes.
  Parameter stored = expected, otherSign = expected;
  stored.shape = header->shape;
  otherSign.isUnsigned = !expected.isUnsigned;
  bool isRaw = expected.type == BRAID_BF16 && header->code == "V2";
  if (expected.type == BRAID_BF16 && !isRaw)
    stored.type = BRAID_F32;
  if (!isRaw && header->code != getCode(expected) &&
      header->code != getCode(otherSign))
    return createStringError("it holds " + getName(header->code) + ", but " +
                             expected.str() + " takes " +
                             getName(getCode(expected)));
  if (failed(mlir::verifyCompatibleShape(header->shape, expected.shape)))
    return createStringError("it has shape " + formatShape(header->shape) +
                             ", but the function takes " + expected.str());

  uint64_t needed = runtime::getElementBytes(stored.type);
  for (int64_t size : header->shape)
    needed = SaturatingMultiply<uint64_t>(needed, size);
  if (file.size() < needed)
    return createStringError(
        formatv("the file is cut short: it has {0} of {1} bytes of data",
                file.size(), needed));
  Expected<Array> array = Array::allocate(stored);
  if (!array)
    return array;
  decode(*header, file.data(), *array);
  if (stored.type == expected.type)
    return array;

  stored.type = expected.type;
  Expected<Array> rounded = Array::allocate(stored);
  for (int64_t i = 0; rounded && i < array->size(); ++i)
    rounded->set(i, array->get(i));
  return rounded;
}

void writeNpy(const Array &array, raw_ostream &os) {
  std::string header =
      formatv("{{'descr': '<{0}', 'fortran_order': False, 'shape': {1}, }",
              getCode(array.getParameter()), formatShape(array.getShape()));
  constexpr size_t kPrefixBytes = kMagic.size() + 4;
  header.resize(alignTo(kPrefixBytes + header.size() + 1, kHeaderAlignment) -
                    kPrefixBytes,
                ' ');
  header.back() = '\n';
  support::endian::Writer writer(os, endianness::little);
  os << kMagic << '\1' << '\0';
  writer.write<uint16_t>(header.size());
  os << header;
  if (array.getType() != BRAID_BF16) {
    os.write(array.getBytes().data(), array.getBytes().size());
    return;
  }
  for (int64_t i = 0; i < array.size(); ++i)
    writer.write(static_cast<float>(array.get(i)));
}

} // namespace braid
