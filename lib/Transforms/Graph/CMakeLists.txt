add_braid_library(BraidGraph
  ChannelsLast.cpp
  Layouts.cpp
  LINK BraidImport
)
