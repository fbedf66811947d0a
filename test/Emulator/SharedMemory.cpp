//===- SharedMemory.cpp - Shared memory that finds races ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SharedMemory.h"
#include "DeviceMemory.h"
#include "Fault.h"
#include "Program.h"

namespace braid::emulator {

void SharedMemory::reset(uint32_t end) {
  data.assign(end, kPoison);
  size_t used = end / kChunk + 1;
  chunks.resize(std::max(chunks.size(), used));
  for (size_t i = 0; i < used; ++i)
    chunks[i].cellBytes = 0;
}

SharedMemory::Cells SharedMemory::getCells(uint64_t address, unsigned bytes) {
  if (address < kSharedStart || address > data.size() - bytes)
    fail("out of bounds: ", bytes, " bytes at offset ",
         static_cast<int64_t>(address - kSharedStart), " of ",
         data.size() - kSharedStart, " bytes of shared memory");
  if (address & (bytes - 1))
    fail("misaligned: ", bytes, " bytes at shared offset ",
         address - kSharedStart);

  Chunk &chunk = chunks[address / kChunk];
  std::vector<Cell> &cells = chunk.cells;
  if (!chunk.cellBytes) {
    chunk.cellBytes = kChunk;
    cells.resize(1);
    cells[0] = {};
  }
  if (bytes < chunk.cellBytes) {
    unsigned parts = chunk.cellBytes / bytes;
    cells.resize(kChunk / bytes);
    for (size_t i = cells.size() - 1; i > 0; --i)
      cells[i] = cells[i / parts];
    chunk.cellBytes = bytes;
  }
  int shift = __builtin_ctz(chunk.cellBytes);
  Cell *first = &cells[address % kChunk >> shift];
  return {first, first + (bytes >> shift)};
}

void SharedMemory::checkWrite(const Cell &cell, uint64_t address,
                              const Access &access, const char *verb) const {
  const Stamp &write = cell.write;
  bool byWarp = cell.writer < kWgmmaAgents;
  uint64_t offset = address - kSharedStart;
  if (write.time > access.after[cell.writer]) {
    if (cell.atomic && access.atomic)
      return;
    if (!byWarp || write.time == kInFlight)
      fail(verb, " shared offset ", offset,
           " before the wait for the asynchronous copy of line ", write.line);
    fail("race: ", verb, " shared offset ", offset, ", which warp ",
         cell.writer, " wrote at line ", write.line,
         ", with no barrier between");
  }
  if (byWarp && access.agent >= kWgmmaAgents &&
      write.time > access.after[kFencedWarps + cell.writer])
    fail(verb, " shared offset ", offset, ", which warp ", cell.writer,
         " wrote at line ", write.line, ", with no fence.proxy.async between");
}

const uint8_t *SharedMemory::read(uint64_t address, unsigned bytes,
                                  const Access &access) {
  for (Cell &cell : getCells(address, bytes)) {
    checkWrite(cell, address, access, "reads");
    if (access.atomic)
      continue;
    Stamp &stamp = cell.reads[access.agent];
    if (!stamp.time)
      cell.readers[cell.numReads++] = access.agent;
    stamp = {access.time, access.line};
  }
  return &data[address];
}

uint8_t *SharedMemory::write(uint64_t address, unsigned bytes,
                             const Access &access) {
  for (Cell &cell : getCells(address, bytes)) {
    checkWrite(cell, address, access, "overwrites");
    for (; cell.numReads; --cell.numReads) {
      int reader = cell.readers[cell.numReads - 1];
      Stamp &read = cell.reads[reader];
      if (read.time > access.after[reader]) {
        if (reader >= kWgmmaAgents)
          fail("overwrites shared offset ", address - kSharedStart,
               " before the wait for the ",
               reader < kStoreAgents ? "wgmma" : "bulk store", " of line ",
               read.line, ", which reads it");
        fail("race: overwrites shared offset ", address - kSharedStart,
             ", which warp ", reader, " read at line ", read.line,
             ", with no barrier between");
      }
      read.time = 0;
    }
    cell.write = {access.time, access.line};
    cell.writer = access.agent;
    cell.atomic = access.atomic;
  }
  return &data[address];
}

void SharedMemory::land(uint32_t address, unsigned bytes, int agent,
                        uint32_t time) {
  for (Cell &cell : getCells(address, bytes)) {
    cell.writer = agent;
    cell.write.time = time;
  }
}

} // namespace braid::emulator
