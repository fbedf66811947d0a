add_braid_library(BraidForming
  GroupProducts.cpp
  MergeLoops.cpp
  Pipelines.cpp
  LINK BraidGraph
)
