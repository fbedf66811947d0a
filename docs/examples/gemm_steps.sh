#!/bin/sh
# Checks and times gemm.mlir, or the given file, with each schedule of the tutorial.
set -eu
source=${1:-$(dirname "$0")/gemm.mlir}

step() {
  echo "== $1"
  sed "s/^ *schedule = .*/${2:+schedule = #braid.schedule<$2>}/" "$source" |
    braid-run - --check --bench
}

blocks='nest = [n = 64, k = 128], lanes = n, rows = m'
step loops 'serial = true, products = [<lanes = n, rows = m, provider = #braid.linalg>]'
step blocking "serial = true, products = [<$blocks, provider = #braid.linalg>]"
step packing "serial = true, products = [<$blocks, pack_rhs = block, provider = #braid.linalg>]"
step vectors "serial = true, products = [<$blocks, pack_rhs = block>]"
step threads 'parallel = [n = 64], products = [<nest = [k = 128], lanes = n, rows = m, pack_rhs = block>]'
step planner ''
