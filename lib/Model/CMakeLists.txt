# Plain structs and arithmetic: no IR, and so no precompiled MLIR headers.
add_library(BraidModel STATIC
  Block.cpp
  Chain.cpp
  Cost.cpp
  DrawPlan.cpp
  GpuCost.cpp
  GpuTiling.cpp
  Legality.cpp
  Nest.cpp
  NestOperands.cpp
  NominalSizes.cpp
  RegisterTile.cpp
  SearchSpace.cpp
  Solver.cpp
  Traffic.cpp
)
target_link_libraries(BraidModel PUBLIC Braid::Upstream)
braid_install(BraidModel)

# Clang warns about libstdc++ 12's own implementation of std::stable_sort.
set_source_files_properties(SearchSpace.cpp Solver.cpp PROPERTIES
  COMPILE_OPTIONS -Wno-deprecated-declarations)
