add_braid_library(BraidResidual
  Buffer.cpp
  FuseResidual.cpp
  GpuEmitter.cpp
  Group.cpp
  Stage.cpp
  StageEmitter.cpp
  TileResidual.cpp
  LINK BraidDialect BraidGpu BraidTarget
)
