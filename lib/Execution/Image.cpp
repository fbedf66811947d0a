//===- Image.cpp - A shared library that holds its packed weights ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The linker is given the globals as one block of zeros, which takes no room
// in a file. The segment with that block then moves to the file's end, where
// it gets its contents.
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/Image.h"

#include "braid/Execution/Jit.h"
#include "braid/Execution/Library.h"
#include "braid/Runtime/Runtime.h"
#include "braid/Transforms/Bufferize/Passes.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"

#include <fcntl.h>
#include <future>
#include <sys/mman.h>

using namespace llvm;
using namespace braid;

static constexpr StringLiteral kBlockName = "braid.globals";

namespace {
class ImageWriter {
public:
  explicit ImageWriter(const Image &image);

  Error link();
  Error moveSegment();
  Error write(int descriptor);

private:
  bool isStored(const GlobalData &global) const {
    return !packs || !global.isOnlyForInitializer;
  }
  std::string writeAssembly() const;
  Error fill(char *block) const;

  const Image &image;
  bool packs;
  /// Of each global in the block, and last of its end.
  SmallVector<uint64_t> offsets = {0};
  std::string library;
  uint64_t blockOffset = 0, fileBytes = 0;
};
} // namespace

ImageWriter::ImageWriter(const Image &image)
    : image(image),
      packs(image.runsHere && any_of(image.globals, [](const GlobalData &x) {
              return x.name == kInitializedName;
            })) {
  for (const GlobalData &global : image.globals)
    offsets.push_back(alignTo(offsets.back() + isStored(global) * global.bytes,
                              runtime::kAlignment));
}

std::string ImageWriter::writeAssembly() const {
  std::string text;
  raw_string_ostream os(text);
  os << formatv(".section .note.GNU-stack,\"\",%progbits\n.section .rodata\n"
                ".globl {0}\n{0}:\n",
                kDescriptionName);
  for (unsigned char byte : image.description)
    os << ".byte " << unsigned(byte) << "\n";
  // Linkers put this section behind the data that code must be near to.
  os << formatv(".byte 0\n.section .lbss,\"aw\",%nobits\n.balign {0}\n{1}:\n",
                runtime::kAlignment, kBlockName);
  for (auto [index, global] : enumerate(image.globals))
    os << formatv(".globl \"{0}\"\n\"{0}\":\n.zero {1}\n", global.name,
                  offsets[index + 1] - offsets[index]);
  os << ".zero 1\n";
  return text;
}

Error ImageWriter::link() {
  SmallString<128> folder;
  if (std::error_code code = sys::fs::createUniqueDirectory("braid", folder))
    return createStringError("cannot create a temporary folder: " +
                             code.message());
  scope_exit removal(
      [&] { std::ignore = sys::fs::remove_directories(folder); });

  std::string assembly = writeAssembly();
  std::string exports = formatv("{{ global: {0}; {1}*; local: *; };",
                                kDescriptionName, image.entry);
  SmallVector<std::pair<std::string, StringRef>> files = {{"exports", exports}};
  for (auto [number, object] : enumerate(image.objects))
    files.emplace_back(std::to_string(number) + ".o", object);
  files.emplace_back("globals.s", assembly);

  // Relaxed, the code could not reach a global that is 2 GiB away.
  SmallVector<StringRef> inputs = {"-Wl,--no-relax", "-Xlinker",
                                   "--version-script", "-Xlinker"};
  for (auto &file : files) {
    file.first = (folder + "/" + file.first).str();
    if (Error error = writeToOutput(file.first, [&](raw_ostream &os) {
          os << file.second;
          return Error::success();
        }))
      return error;
    inputs.push_back(file.first);
  }
  raw_string_ostream os(library);
  return linkSharedLibrary(inputs, image.runtime, "", os, {}, image.triple);
}

Error ImageWriter::moveSegment() {
  using Elf = object::ELF64LE;
  Expected<object::ELF64LEObjectFile> file =
      object::ELF64LEObjectFile::create({library, "library"});
  if (!file)
    return file.takeError();
  uint64_t address = 0;
  for (object::ELFSymbolRef symbol : file->symbols())
    if (expectedToOptional(symbol.getName()) == kBlockName)
      address = cantFail(symbol.getAddress());

  const Elf::Ehdr &header = file->getELFFile().getHeader();
  MutableArrayRef segments(
      reinterpret_cast<Elf::Phdr *>(&library[header.e_phoff]), header.e_phnum);
  MutableArrayRef sections(
      reinterpret_cast<Elf::Shdr *>(&library[header.e_shoff]), header.e_shnum);
  Elf::Phdr *found = find_if(segments, [&](const Elf::Phdr &segment) {
    return segment.p_type == ELF::PT_LOAD &&
           address - segment.p_vaddr < segment.p_memsz;
  });
  if (!address || found == segments.end())
    return createStringError("the linker has left no room for the weights");

  const Elf::Phdr old = *found;
  uint64_t start =
      alignTo(library.size(), uint64_t{old.p_align}, uint64_t{old.p_vaddr});
  auto isInside = [&](uint64_t at) { return at - old.p_vaddr < old.p_memsz; };
  for (Elf::Phdr &segment : segments)
    if (isInside(segment.p_vaddr))
      segment.p_offset = start + segment.p_vaddr - old.p_vaddr;
  found->p_filesz = old.p_memsz;
  // Tools such as strip go by the sections.
  for (Elf::Shdr &section : sections) {
    if (!(section.sh_flags & ELF::SHF_ALLOC) || !isInside(section.sh_addr))
      continue;
    section.sh_offset = start + section.sh_addr - old.p_vaddr;
    if (section.sh_type == ELF::SHT_NOBITS &&
        !(section.sh_flags & ELF::SHF_TLS))
      section.sh_type = ELF::SHT_PROGBITS;
  }
  std::string contents = library.substr(old.p_offset, old.p_filesz);
  library.resize(start);
  library += contents;
  blockOffset = start + address - old.p_vaddr;
  fileBytes = start + old.p_memsz;
  return Error::success();
}

Error ImageWriter::fill(char *block) const {
  std::vector<GlobalData> globals = image.globals;
  for (auto [global, offset] : zip(globals, offsets)) {
    if (!isStored(global))
      continue;
    global.copyTo(block + offset);
    // The loader leaves such a global where it is.
    global.pattern = {block + offset, global.bytes};
    global.isConstant = true;
  }
  if (!packs)
    return Error::success();
  auto executable = Executable::load(image.objects, globals, image.entry);
  return executable ? (*executable)->initialize() : executable.takeError();
}

Error ImageWriter::write(int descriptor) {
  // A full disk must not be found through the mapping, where it is a signal.
  int status = posix_fallocate(descriptor, 0, off_t(fileBytes));
  std::error_code code(status, std::generic_category());
  if (code)
    return errorCodeToError(code);
  sys::fs::mapped_file_region file(
      descriptor, sys::fs::mapped_file_region::readwrite, fileBytes, 0, code);
  if (code)
    return errorCodeToError(code);
  copy(library, file.data());

  // What is written stays in the system's cache, which can give it up.
  std::promise<void> done;
  std::thread trimmer([&, finished = done.get_future()] {
    while (finished.wait_for(std::chrono::milliseconds(100)) !=
           std::future_status::ready)
      madvise(file.data(), fileBytes, MADV_DONTNEED);
  });
  Error error = fill(file.data() + blockOffset);
  done.set_value();
  trimmer.join();
  return error;
}

Error braid::writeImage(const Image &image, int descriptor) {
  ImageWriter writer(image);
  if (Error error = writer.link())
    return error;
  if (Error error = writer.moveSegment())
    return error;
  return writer.write(descriptor);
}
