add_braid_library(BraidDialect
  BraidAttrs.cpp
  BraidDialect.cpp
  BraidOps.cpp
  Bufferization.cpp
  Decompose.cpp
  UkernelOps.cpp
)
