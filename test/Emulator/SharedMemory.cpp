//===- SharedMemory.cpp - Shared memory that finds races ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SharedMemory.h"
#include "DeviceMemory.h"
#include "Fault.h"

namespace braid::emulator {

void SharedMemory::reset(int rank, uint32_t end) {
  this->rank = rank;
  data.assign(end, kPoison);
  size_t used = end / kChunk + 1;
  chunks.resize(std::max(chunks.size(), used));
  for (size_t i = 0; i < used; ++i)
    chunks[i].cellBytes = 0;
}

SharedMemory::Cells SharedMemory::getCells(uint64_t address, unsigned bytes) {
  if (uint64_t owner = address >> kRankShift;
      owner < kMaxClusterBlocks && owner != static_cast<uint64_t>(rank))
    fail("out of bounds: an address in the block of rank ", owner,
         " where only the block's own shared memory will do");
  address -= getBase();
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
    // A cell is large, and mostly zero already.
    Cell &cell = cells[0];
    while (cell.numReads)
      cell.reads[cell.readers[--cell.numReads]].time = 0;
    cell.write.time = 0;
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

std::string SharedMemory::describePlace(uint64_t address,
                                        const Access &access) const {
  return concat("shared offset ", getSharedOffset(address),
                access.rank == rank ? "" : " of the other block");
}

std::string SharedMemory::describeWarp(int agent, const Access &access) {
  return concat("warp ", agent % kBlockAgents,
                agent / kBlockAgents == access.rank ? ""
                                                    : " of the other block");
}

void SharedMemory::checkWrite(const Cell &cell, uint64_t address,
                              const Access &access, const char *verb) const {
  const Stamp &write = cell.write;
  bool byWarp = cell.writer % kBlockAgents < kWgmmaAgents;
  if (write.time > access.after[cell.writer]) {
    if (cell.atomic && access.atomic)
      return;
    if (!byWarp || write.time == kInFlight)
      fail(verb, " ", describePlace(address, access),
           " before the wait for the asynchronous copy of line ", write.line);
    if (!access.ofMbarrier)
      fail("race: ", verb, " ", describePlace(address, access), ", which ",
           describeWarp(cell.writer, access), " wrote at line ", write.line,
           ", with no barrier between");
    if (write.time > access.after[kInitialisingWarps + cell.writer])
      fail("race: uses the mbarrier at ", describePlace(address, access),
           ", which ", describeWarp(cell.writer, access),
           " initialised at line ", write.line, ", with no barrier between");
  }
  if (byWarp && access.agent % kBlockAgents >= kWgmmaAgents &&
      write.time > access.after[kFencedWarps + cell.writer])
    fail(verb, " ", describePlace(address, access), ", which ",
         describeWarp(cell.writer, access), " wrote at line ", write.line,
         ", with no fence.proxy.async between");
}

const uint8_t *SharedMemory::read(uint64_t address, unsigned bytes,
                                  const Access &access) {
  int reader =
      access.agent % kBlockAgents + (access.rank == rank ? 0 : kMbarrierAgents);
  for (Cell &cell : getCells(address, bytes)) {
    checkWrite(cell, address, access, "reads");
    if (access.atomic)
      continue;
    Stamp &stamp = cell.reads[reader];
    if (!stamp.time)
      cell.readers[cell.numReads++] = reader;
    stamp = {access.time, access.line};
  }
  return &data[address - getBase()];
}

uint8_t *SharedMemory::write(uint64_t address, unsigned bytes,
                             const Access &access) {
  for (Cell &cell : getCells(address, bytes)) {
    checkWrite(cell, address, access, "overwrites");
    for (; cell.numReads; --cell.numReads) {
      int reader = cell.readers[cell.numReads - 1];
      Stamp &read = cell.reads[reader];
      int kind = reader % kMbarrierAgents;
      int agent = (reader == kind ? rank : 1 - rank) * kBlockAgents + kind;
      if (read.time > access.after[agent]) {
        if (kind >= kWgmmaAgents)
          fail("overwrites ", describePlace(address, access),
               " before the wait for the ",
               kind < kStoreAgents ? "wgmma" : "bulk store", " of line ",
               read.line, ", which reads it");
        fail("race: overwrites ", describePlace(address, access), ", which ",
             describeWarp(agent, access), " read at line ", read.line,
             ", with no barrier between");
      }
      read.time = 0;
    }
    cell.write = {access.time, access.line};
    cell.writer = access.agent;
    cell.atomic = access.atomic;
  }
  return &data[address - getBase()];
}

void SharedMemory::land(uint32_t address, unsigned bytes, int agent,
                        uint32_t time) {
  for (Cell &cell : getCells(address, bytes)) {
    cell.writer = agent;
    cell.write.time = time;
  }
}

} // namespace braid::emulator
