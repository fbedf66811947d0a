add_braid_library(BraidTiling
  Blocks.cpp
  StageBody.cpp
  StepEmitter.cpp
  TileChain.cpp
  LINK BraidAnalysis BraidGpu BraidTarget
)
