//===- Matrix.cpp - ldmatrix, mma and wgmma -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Every fragment is made of 8-row matrices of 16 bytes a row. Lane `i` holds
// word `i % 4` of row `i / 4`, or of an f32 accumulator, twice as much in two
// registers.

#include "Decoder.h"
#include "TensorMap.h"

namespace braid::emulator {

constexpr int kRows = 16, kMaxDepth = 16, kMaxColumns = 256;

static void requireWholeWarp(Mask active) {
  if (active != kAllLanes)
    fail("all 32 lanes must take part");
}

static std::vector<Row> decodeFragment(Decoder &d, bool written) {
  std::vector<Row> rows;
  for (const Operand &item : d.nextList())
    rows.push_back(
        (written ? d.destination(item, kB32) : d.source(item, kB32)).row);
  return rows;
}

static Action decodeMatrixMove(Decoder &d) {
  bool loading = d.name == "ldmatrix", transposed = d.take("trans");
  if (!loading)
    d.require(90);
  Space space = d.takeSpace();
  Address address = loading ? Address{} : d.address();
  std::vector<Row> rows = decodeFragment(d, loading);
  if (loading)
    address = d.address();
  if (!d.take("sync") || !d.take("aligned") || !d.take("m8n8") ||
      !d.take("b16") || !d.take(concat("x", rows.size())))
    d.unsupported();
  d.converge();
  return [=](Warp &warp, Mask active) {
    requireWholeWarp(active);
    uint16_t *lines[kLanes];
    for (size_t lane = 0; lane < 8 * rows.size(); ++lane) {
      uint64_t at = address.of(warp, lane);
      if (!isShared(Block::resolve(space, at)))
        fail("a matrix must be in shared memory");
      SharedMemory &shared = warp.block->shared;
      lines[lane] = reinterpret_cast<uint16_t *>(
          loading ? const_cast<uint8_t *>(shared.read(at, 16, warp.access()))
                  : shared.write(at, 16, warp.access()));
    }
    for (size_t matrix = 0; matrix < rows.size(); ++matrix) {
      auto *held = warp.row<uint16_t>(rows[matrix]);
      uint16_t **line = lines + 8 * matrix;
      for (int i = 0; i < 64; ++i) {
        uint16_t &stored = transposed ? line[i % 8][i / 8] : line[i / 8][i % 8];
        if (loading)
          held[i] = stored;
        else
          stored = held[i];
      }
    }
  };
}

/// Widens the numbers of `count` words, and returns how many each holds.
static int widen(const uint32_t *words, int count, Type type, float *numbers) {
  if (type.kind == Type::TF32) {
    for (int i = 0; i < count; ++i)
      numbers[i] = bitCast<float>(words[i] & ~uint32_t{0x1fff});
    return 1;
  }
  auto *halves = reinterpret_cast<const uint16_t *>(words);
  for (int i = 0; i < 2 * count; ++i)
    numbers[i] =
        type.kind == Type::BFloat ? fromBF16(halves[i]) : fromF16(halves[i]);
  return 2;
}

using Left = float[kRows][kMaxDepth];

/// Returns the depth.
static int readLeft(const Warp &warp, const std::vector<Row> &rows, Type type,
                    Left &a) {
  int width = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    float numbers[2 * kLanes];
    width = 4 * widen(warp.row(rows[i]), kLanes, type, numbers);
    for (int row = 0; row < 8; ++row)
      std::copy_n(numbers + row * width, width,
                  &a[row + i % 2 * 8][i / 2 * width]);
  }
  return width * rows.size() / 2;
}

/// Sets the four registers at `d` to those at `c`, if any, plus the product of
/// `a` and the eight columns at `b`, whose rows are `stride` apart.
static void multiply(const Warp &warp, const Left &a, const float *b,
                     int stride, int depth, const Row *c, const Row *d) {
  using Eight = float __attribute__((vector_size(32)));
  Eight sums[kRows] = {};
  for (int k = 0; k < depth; ++k, b += stride) {
    Eight columns;
    memcpy(&columns, b, sizeof(columns));
    for (int row = 0; row < kRows; ++row)
      sums[row] += a[row][k] * columns;
  }
  auto *flat = reinterpret_cast<const float *>(sums);
  float values[4][kLanes];
  for (int i = 0; i < 4; ++i)
    for (int lane = 0; lane < kLanes; ++lane)
      values[i][lane] = flat[i / 2 * 64 + 2 * lane + i % 2] +
                        (c ? warp.row<float>(c[i])[lane] : 0);
  for (int i = 0; i < 4; ++i)
    memcpy(warp.row(d[i]), values[i], sizeof(values[i]));
}

/// Takes the types of the result and both factors, and returns the latter's.
static Type takeProductTypes(Decoder &d) {
  if (!d.take("sync") || !d.take("aligned") || !d.take("f32"))
    d.unsupported();
  Type type = d.takeType();
  if ((!type.isHalf() && type.kind != Type::TF32) ||
      d.takeType().kind != type.kind)
    d.unsupported();
  d.converge();
  return type;
}

static Action decodeMma(Decoder &d) {
  Type type = takeProductTypes(d);
  std::vector<Row> result = decodeFragment(d, /*written=*/true);
  std::vector<Row> left = decodeFragment(d, /*written=*/false);
  std::vector<Row> right = decodeFragment(d, /*written=*/false);
  std::vector<Row> start = decodeFragment(d, /*written=*/false);
  if (!d.take("row") || !d.take("col") || !d.take("f32") || right.size() > 2 ||
      !d.take(concat("m16n8k", right.size() * 16 / type.bytes())) ||
      left.size() != 2 * right.size() || result.size() != 4 ||
      start.size() != 4)
    d.unsupported();
  return [=](Warp &warp, Mask active) {
    requireWholeWarp(active);
    Left a;
    int depth = readLeft(warp, left, type, a);
    float b[kMaxDepth][8];
    for (size_t i = 0; i < right.size(); ++i) {
      float numbers[2 * kLanes];
      int width = 4 * widen(warp.row(right[i]), kLanes, type, numbers);
      for (int k = 0; k < width; ++k)
        for (int column = 0; column < 8; ++column)
          b[i * width + k][column] = numbers[column * width + k];
    }
    multiply(warp, a, b[0], 8, depth, start.data(), result.data());
  };
}

//===----------------------------------------------------------------------===//
// wgmma
//===----------------------------------------------------------------------===//

void trackWgmmaRegisters(Warp &warp, const Instruction &instruction) {
  if (instruction.kind == Instruction::Wgmma)
    return;
  auto isBusy = [&](const RegisterUse &use) {
    return use.wgmma > warp.wgmmasDone;
  };
  // The assembler gives both ends of a move the same register.
  RegisterUse written{0, 0, false, warp.wgmmaFences};
  if (instruction.kind == Instruction::Copy) {
    bool named = instruction.reads.size() > instruction.guard.has_value();
    written = named ? warp.uses[instruction.reads.back()] : RegisterUse{};
  } else {
    for (Row row : instruction.reads)
      if (const RegisterUse &use = warp.uses[row];
          isBusy(use) && use.accumulator)
        fail("reads a register before the wait for the wgmma of line ",
             use.line);
  }
  for (Row row : instruction.writes) {
    RegisterUse &use = warp.uses[row];
    if (isBusy(use) && !isBusy(written))
      fail("writes a register before the wait for the wgmma of line ",
           use.line);
    use = written;
  }
}

/// Reads the `extent` rows of A, or columns of B, that `descriptor` describes
/// into `matrix[k][i]`.
static void readDescribed(SharedMemory &shared, const Access &access,
                          uint64_t descriptor, bool transposed, int extent,
                          Type type, float (*matrix)[kMaxColumns]) {
  auto field = [&](int bit) { return (descriptor >> bit & 0x3fff) << 4; };
  uint64_t start = shared.getBase() + field(0);
  uint64_t leading = field(16), stride = field(32);
  unsigned span = std::array{16, 128, 64, 32}[descriptor >> 62];
  if (descriptor >> 49 & 7)
    fail("a descriptor with a base offset is not emulated");
  auto read = [&](uint64_t offset, float *numbers) {
    const uint8_t *chunk =
        shared.read(swizzle(start + offset, span), 16, access);
    return 4 *
           widen(reinterpret_cast<const uint32_t *>(chunk), 4, type, numbers);
  };

  if (transposed) {
    // Chunks run along M or N. The unswizzled layout swaps the two offsets.
    if (span == 16)
      std::swap(leading, stride);
    for (int k = 0; k < kMaxDepth; ++k)
      for (int i = 0; i < extent; i += 8)
        read(2 * i % span + 2 * i / span * leading + k % 8 * span +
                 k / 8 * stride,
             &matrix[k][i]);
    return;
  }
  for (int i = 0; i < extent; ++i) {
    for (int chunk = 0; chunk < 2; ++chunk) {
      float numbers[8];
      int width = read(i % 8 * span + i / 8 * stride +
                           chunk * (span == 16 ? leading : 16),
                       numbers);
      for (int k = 0; k < width; ++k)
        matrix[chunk * width + k][i] = numbers[k];
    }
  }
}

namespace {
struct Wgmma {
  Type type;
  std::vector<Row> result, left;
  Value leftDescriptor, rightDescriptor;
  Predicate accumulates;
  bool negated, leftTransposed, rightTransposed;

  Step operator()(Warp &warp, Mask active) const;

private:
  void claimRegisters(Warp &warp) const;
  void run(Warp *group) const;
};
} // namespace

void Wgmma::claimRegisters(Warp &warp) const {
  ++warp.wgmmas;
  for (const std::vector<Row> *rows : {&left, &result}) {
    for (Row row : *rows) {
      RegisterUse &use = warp.uses[row];
      bool accumulator = rows == &result;
      if (use.fences == warp.wgmmaFences)
        fail("no wgmma.fence comes between this wgmma and the last write to "
             "its registers");
      if (use.wgmma > warp.wgmmasDone && use.accumulator != accumulator)
        fail("uses a register before the wait for the wgmma of line ",
             use.line);
      use = {warp.wgmmas, warp.instruction->line, accumulator, use.fences};
    }
  }
}

void Wgmma::run(Warp *group) const {
  // It comes after only what all four warps come after.
  Clock after = group->clock;
  auto getDescriptor = [&](const Warp &warp, Value value) {
    return warp.getUniform(value, kAllLanes, "a descriptor");
  };
  uint64_t a = getDescriptor(*group, leftDescriptor);
  uint64_t b = getDescriptor(*group, rightDescriptor);
  for (Warp *warp = group + 1; warp < group + kWarpsPerGroup; ++warp) {
    for (int i = 0; i < kClockSize; ++i)
      after[i] = std::min(after[i], warp->clock[i]);
    if (warp->instruction != group->instruction)
      fail("the warps of a warpgroup are at different wgmmas");
    if (getDescriptor(*warp, leftDescriptor) != a ||
        getDescriptor(*warp, rightDescriptor) != b)
      fail("the warps of a warpgroup disagree on a descriptor");
  }

  Access access{after, group->block->rank, group->getWgmmaAgent(),
                group->wgmmas, group->instruction->line};
  SharedMemory &shared = group->block->shared;
  int columns = 2 * result.size(), depth = 32 / type.bytes();
  float described[kMaxDepth][kMaxColumns], right[kMaxDepth][kMaxColumns];
  readDescribed(shared, access, b, rightTransposed, columns, type, right);
  if (left.empty())
    readDescribed(shared, access, a, leftTransposed, kWarpsPerGroup * kRows,
                  type, described);

  for (int i = 0; i < kWarpsPerGroup; ++i) {
    Warp &warp = group[i];
    Left own;
    readLeft(warp, left, type, own);
    for (int row = 0; row < kRows; ++row) {
      for (int k = 0; k < depth; ++k) {
        float value =
            left.empty() ? described[k][i * kRows + row] : own[row][k];
        own[row][k] = negated ? -value : value;
      }
    }
    Mask adding = warp.test(accumulates);
    if (adding != (group->test(accumulates) ? kAllLanes : 0))
      fail("the threads disagree on whether to accumulate");
    for (int column = 0; column < columns; column += 8) {
      const Row *rows = &result[column / 2];
      multiply(warp, own, &right[0][column], kMaxColumns, depth,
               adding ? rows : nullptr, rows);
    }
    warp.meeting = Warp::kReleased;
  }
}

Step Wgmma::operator()(Warp &warp, Mask active) const {
  if (warp.meeting == Warp::kAway) {
    requireWholeWarp(active);
    claimRegisters(warp);
    warp.meeting = Warp::kWaiting;
    Block &block = *warp.block;
    block.progressed = true;
    size_t first = warp.index - warp.index % kWarpsPerGroup;
    if (first + kWarpsPerGroup > block.warps.size())
      fail("the block ends within this warpgroup");
    Warp *group = &block.warps[first];
    if (std::all_of(group, group + kWarpsPerGroup, [&](const Warp &other) {
          return other.wgmmas == warp.wgmmas;
        }))
      run(group);
  }
  if (warp.meeting == Warp::kWaiting)
    return Step::Stall;
  warp.meeting = Warp::kAway;
  return Step::Next;
}

static Action decodeWgmmaProduct(Decoder &d) {
  d.instruction->kind = Instruction::Wgmma;
  Wgmma op{};
  op.type = takeProductTypes(d);
  op.result = decodeFragment(d, /*written=*/true);
  bool inRegisters = d.peek().kind == Operand::List;
  if (inRegisters)
    op.left = decodeFragment(d, /*written=*/false);
  op.leftDescriptor = inRegisters ? d.constant(0) : d.source(kB64);
  op.rightDescriptor = d.source(kB64);
  op.accumulates = d.predicate();
  int64_t sign = d.immediate() * d.immediate();
  op.negated = sign < 0;
  op.leftTransposed = op.type.isHalf() && !inRegisters && d.immediate();
  op.rightTransposed = op.type.isHalf() && d.immediate();
  size_t columns = 2 * op.result.size();
  if (!d.take(concat("m64n", columns, "k", 32 / op.type.bytes())) ||
      columns % 8 || columns > kMaxColumns || std::abs(sign) != 1 ||
      (inRegisters && op.left.size() != 4))
    d.unsupported();
  return op;
}

static Action decodeWgmma(Decoder &d) {
  d.require(90, /*exact=*/true);
  d.kernel.usesWgmma = true;
  if (d.take("mma_async"))
    return decodeWgmmaProduct(d);
  if (!d.take("sync") || !d.take("aligned"))
    d.unsupported();
  d.converge();
  if (d.take("fence"))
    return [](Warp &warp, Mask) { ++warp.wgmmaFences; };
  if (d.take("commit_group"))
    return [](Warp &warp, Mask) { warp.wgmmaGroups.push_back(warp.wgmmas); };
  if (!d.take("wait_group"))
    d.unsupported();
  return [allowed = static_cast<size_t>(d.immediate())](Warp &warp, Mask) {
    std::vector<uint32_t> &groups = warp.wgmmaGroups;
    for (; groups.size() > allowed; groups.erase(groups.begin()))
      warp.wgmmasDone = groups.front();
    uint32_t &known = warp.clock[warp.getWgmmaAgent()];
    known = std::max(known, warp.wgmmasDone);
  };
}

Action decodeMatrix(Decoder &d) {
  if (d.name == "ldmatrix" || d.name == "stmatrix")
    return decodeMatrixMove(d);
  if (d.name == "mma")
    return decodeMma(d);
  return d.name == "wgmma" ? decodeWgmma(d) : Action();
}

} // namespace braid::emulator
