add_braid_library(BraidGraph
  ChannelsLast.cpp
  FoldScales.cpp
  FuseDecodings.cpp
  Layouts.cpp
  MergeProducts.cpp
  PackBytes.cpp
  LINK BraidImport
)
