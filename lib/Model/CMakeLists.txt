# Plain structs and arithmetic: no IR, and so no precompiled MLIR headers.
add_library(BraidModel STATIC
  Chain.cpp
  Legality.cpp
  Nest.cpp
  RegisterTile.cpp
)
target_link_libraries(BraidModel PUBLIC BraidUpstream)
