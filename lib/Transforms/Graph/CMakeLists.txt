add_braid_library(BraidGraph
  ChannelsLast.cpp
  FoldScales.cpp
  Layouts.cpp
  MergeProducts.cpp
  LINK BraidImport
)
