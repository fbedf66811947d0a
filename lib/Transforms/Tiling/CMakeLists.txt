add_braid_library(BraidTiling
  Blocks.cpp
  GpuItems.cpp
  GpuSteps.cpp
  Scores.cpp
  StageBody.cpp
  StepEmitter.cpp
  TileChain.cpp
  LINK BraidAnalysis BraidGpu BraidTarget
)
