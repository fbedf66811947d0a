// RUN: braid-opt %s --braid-define-arithmetic | FileCheck %s

// CHECK-LABEL: @float_to_integer_saturates
// CHECK:         arith.select
func.func @float_to_integer_saturates(%x: f32) -> i8 {
  %0 = arith.fptosi %x : f32 to i8
  return %0 : i8
}

// CHECK-LABEL: @long_shift_moves_all_bits_out
// CHECK:         arith.select
func.func @long_shift_moves_all_bits_out(%x: i32, %by: i32) -> i32 {
  %0 = arith.shli %x, %by : i32
  return %0 : i32
}

// CHECK-LABEL: @short_shift_stays
// CHECK-NOT:     arith.select
// CHECK:         return
func.func @short_shift_stays(%x: i32) -> i32 {
  %by = arith.constant 3 : i32
  %0 = arith.shli %x, %by : i32
  return %0 : i32
}
