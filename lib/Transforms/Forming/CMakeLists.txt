add_braid_library(BraidForming
  ChooseWinograd.cpp
  FuseResidual.cpp
  Grouping.cpp
  GroupProducts.cpp
  GroupStages.cpp
  MergeLoops.cpp
  Pipelines.cpp
  Winograd.cpp
  LINK BraidGraph BraidPadding
)
