add_braid_library(BraidResidual
  GpuEmitter.cpp
  Stage.cpp
  TileGpuResidual.cpp
  LINK BraidForming BraidGpu
)
