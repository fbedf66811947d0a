add_braid_library(BraidResidual
  Buffer.cpp
  FuseResidual.cpp
  Group.cpp
  Stage.cpp
  StageEmitter.cpp
  TileResidual.cpp
  LINK BraidDialect BraidTarget
)
