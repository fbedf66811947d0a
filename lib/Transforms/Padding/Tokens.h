//===- Tokens.h - The positions that are computed ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PADDING_TOKENS_H
#define BRAID_LIB_TRANSFORMS_PADDING_TOKENS_H

#include "Proof.h"
#include "braid/Dialect/Ragged.h"

namespace braid::padding {

/// The computed positions of all sequences, in order. They are the kept ones,
/// the proof's extras, and the very first, so that there always is a row.
class Tokens {
public:
  /// Builds the tables.
  Tokens(OpBuilder &builder, Location loc, const Proof &proof);

  /// A tensor of `sizes` that holds `tensor` at the tokens, whose dimensions
  /// are `dims` to the reader. It has the layout of `getLayout`. `tables` are
  /// the sequence and the position of each token.
  Value gather(OpBuilder &builder, Location loc, Value tensor,
               ArrayRef<Axis> dims, ValueRange tables) const;
  /// The inverse: a tensor like `like`, with `fill` at padded positions.
  Value scatter(OpBuilder &builder, Location loc, Value rows, Value like,
                ArrayRef<Axis> dims, TypedAttr fill) const;
  /// Fails at run time unless `tensor` has the batch's sizes along `dims`.
  void checkSizes(OpBuilder &builder, Location loc, Value tensor,
                  ArrayRef<Axis> dims) const;
  /// `rows`, cut into sequences.
  Value split(OpBuilder &builder, Location loc, Value rows) const;

  Value count, offsets;
  /// For each token.
  Value sequence, position;

private:
  Size sequences, length;
  /// For each sequence and position: whether it is kept, and its row or 0.
  Value kept, row;
};

/// For each dimension of a packed tensor, the one of the padded tensor that it
/// is. Tokens come first, unless there are two dimensions of them.
SmallVector<unsigned> getLayout(ArrayRef<Axis> dims);

/// The sizes of `tensor` when it is packed into `tokens` rows.
SmallVector<OpFoldResult> getPackedSizes(OpBuilder &builder, Value tensor,
                                         ArrayRef<Axis> dims, Value tokens);

} // namespace braid::padding

#endif // BRAID_LIB_TRANSFORMS_PADDING_TOKENS_H
