add_braid_library(BraidTiling
  Blocks.cpp
  Extents.cpp
  StepEmitter.cpp
  TileChain.cpp
  LINK BraidAnalysis BraidTarget
)
