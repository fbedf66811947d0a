add_braid_library(BraidBufferize
  Bufferize.cpp
  FreeBuffers.cpp
  HoistConstants.cpp
  Recipes.cpp
  Stack.cpp
  LINK BraidDialect BraidTarget
)
