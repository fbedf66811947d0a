# Plain structs and arithmetic: no IR, and so no precompiled MLIR headers.
add_library(BraidModel STATIC
  Chain.cpp
)
target_link_libraries(BraidModel PUBLIC BraidUpstream)
