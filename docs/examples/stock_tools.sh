#!/bin/sh
# Builds a shared library from Braid's vector code, with nothing but stock tools.
#
#   stock_tools.sh serial|openmp CPU THREADS model.mlir model.so
set -eu
mode=$1 cpu=$2 threads=$3 source=$4 library=$5
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

case $mode in
serial) parallel='' ;;
openmp) parallel='--convert-scf-to-openmp --canonicalize' ;;
*) echo "unknown mode '$mode'; use serial or openmp" >&2 && exit 2 ;;
esac

braid-opt "$source" --braid-to-vector="target=$cpu threads=$threads" -o "$work/vector.mlir"

# shellcheck disable=SC2086
mlir-opt "$work/vector.mlir" -o "$work/llvm.mlir" --llvm-request-c-wrappers \
  --one-shot-bufferize='bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map' \
  --buffer-deallocation-pipeline --convert-bufferization-to-memref --convert-linalg-to-loops \
  --convert-math-to-llvm --convert-math-to-libm --expand-strided-metadata --lower-affine \
  $parallel --convert-scf-to-cf --convert-vector-to-llvm --convert-to-llvm \
  --reconcile-unrealized-casts

mlir-translate --mlir-to-llvmir "$work/llvm.mlir" -o "$work/model.ll"
target="-mtriple=$(llvm-config --host-target) -mcpu=$(echo "$cpu" | sed 's/^host$/native/')"
# shellcheck disable=SC2086
opt -O2 $target "$work/model.ll" -o "$work/model.bc"
# shellcheck disable=SC2086
llc -O2 $target -relocation-model=pic -filetype=obj "$work/model.bc" -o "$work/model.o"

if [ "$mode" = openmp ]; then
  libraries=$(llvm-config --libdir)
  ${CC:-cc} -shared "$work/model.o" -L"$libraries" -Wl,-rpath,"$libraries" -lomp -lm -o "$library"
else
  ${CC:-cc} -shared "$work/model.o" -lm -o "$library"
fi
