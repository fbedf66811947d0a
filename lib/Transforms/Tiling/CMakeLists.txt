add_braid_library(BraidTiling
  Blocks.cpp
  StepEmitter.cpp
  TileChain.cpp
  LINK BraidAnalysis BraidGpu BraidTarget
)
