add_braid_library(BraidForming
  FuseResidual.cpp
  Grouping.cpp
  GroupProducts.cpp
  GroupStages.cpp
  MergeLoops.cpp
  Pipelines.cpp
  LINK BraidGraph
)
