add_braid_library(BraidResidual
  GpuEmitter.cpp
  ResidualOp.cpp
  TileGpuResidual.cpp
  LINK BraidForming BraidGpu
)
