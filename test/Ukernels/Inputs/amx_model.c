// AMX's instructions as Intel's manual describes them. What would fault aborts.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { kTiles = 8, kRows = 16, kBytes = 64 };

typedef struct {
  int rows, bytes;
  uint8_t data[kRows][kBytes];
} Tile;

static _Thread_local Tile tiles[kTiles];
long products;

static void require(int holds) {
  if (!holds)
    abort();
}

static Tile *get(int8_t number) {
  require(number >= 0 && number < kTiles && tiles[number].rows);
  return &tiles[number];
}

void tilerelease(void) { memset(tiles, 0, sizeof(tiles)); }

void ldtilecfg(const uint8_t *record) {
  tilerelease();
  require(record[0] == 1);
  for (int i = 1; i < kBytes; ++i)
    require(!record[i] || (i >= 16 && i < 32) || (i >= 48 && i < 56));
  for (int i = 0; i < kTiles; ++i) {
    Tile *tile = &tiles[i];
    tile->bytes = record[16 + 2 * i] | record[17 + 2 * i] << 8;
    tile->rows = record[48 + i];
    require(tile->bytes <= kBytes && tile->rows <= kRows &&
            !tile->bytes == !tile->rows);
  }
}

void tilezero(int8_t number) {
  memset(get(number)->data, 0, sizeof(tiles->data));
}

void tileloadd64(int8_t number, const uint8_t *from, int64_t pitch) {
  tilezero(number);
  for (int row = 0; row < get(number)->rows; ++row)
    memcpy(get(number)->data[row], from + row * pitch, get(number)->bytes);
}

void tilestored64(int8_t number, uint8_t *to, int64_t pitch) {
  for (int row = 0; row < get(number)->rows; ++row)
    memcpy(to + row * pitch, get(number)->data[row], get(number)->bytes);
}

typedef union {
  uint32_t bits;
  float real;
  uint16_t halves[2];
  uint8_t bytes[4];
} Word;

static float widen(uint16_t half) { return (Word){(uint32_t)half << 16}.real; }
static int extend(uint8_t byte, char sign) {
  return sign == 's' ? (int8_t)byte : byte;
}

/// `signs` is null for bf16.
static void multiply(int8_t sums, int8_t left, int8_t right,
                     const char *signs) {
  Tile *c = get(sums), *a = get(left), *b = get(right);
  require(c != a && c != b && a != b && c->rows == a->rows &&
          c->bytes == b->bytes && a->bytes == 4 * b->rows && c->bytes % 4 == 0);
  __atomic_add_fetch(&products, 1, __ATOMIC_RELAXED);
  for (long m = 0; m < c->rows; ++m)
    for (long k = 0; k < b->rows; ++k)
      for (long n = 0; n < c->bytes / 4; ++n) {
        Word x, y, sum;
        memcpy(&x, &a->data[m][4 * k], 4);
        memcpy(&y, &b->data[k][4 * n], 4);
        memcpy(&sum, &c->data[m][4 * n], 4);
        for (int i = 0; signs && i < 4; ++i)
          sum.bits +=
              extend(x.bytes[i], signs[0]) * extend(y.bytes[i], signs[1]);
        for (int i = 0; !signs && i < 2; ++i)
          sum.real += widen(x.halves[i]) * widen(y.halves[i]);
        memcpy(&c->data[m][4 * n], &sum, 4);
      }
}

void tdpbssd(int8_t c, int8_t a, int8_t b) { multiply(c, a, b, "ss"); }
void tdpbsud(int8_t c, int8_t a, int8_t b) { multiply(c, a, b, "su"); }
void tdpbusd(int8_t c, int8_t a, int8_t b) { multiply(c, a, b, "us"); }
void tdpbuud(int8_t c, int8_t a, int8_t b) { multiply(c, a, b, "uu"); }
void tdpbf16ps(int8_t c, int8_t a, int8_t b) { multiply(c, a, b, NULL); }
