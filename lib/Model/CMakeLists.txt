# Plain structs and arithmetic: no IR, and so no precompiled MLIR headers.
add_library(BraidModel STATIC
  Core/Block.cpp
  Core/Chain.cpp
  Core/Legality.cpp
  Core/Nest.cpp
  Core/NestOperands.cpp
  Core/NominalSizes.cpp
  Cpu/Cost.cpp
  Cpu/DrawPlan.cpp
  Cpu/SearchSpace.cpp
  Cpu/Solver.cpp
  Cpu/Sweep.cpp
  Cpu/Traffic.cpp
  Cpu/Variants.cpp
  Cpu/Waits.cpp
  Gpu/GpuCost.cpp
  Gpu/GpuNest.cpp
  Gpu/GpuSolver.cpp
  Gpu/GpuSweep.cpp
  Gpu/Products.cpp
  Gpu/Residences.cpp
  Gpu/ThreadBlock.cpp
)
target_link_libraries(BraidModel PUBLIC Braid::Upstream)
braid_install(BraidModel)

# Clang warns about libstdc++ 12's own implementation of std::stable_sort.
set_source_files_properties(Cpu/SearchSpace.cpp Cpu/Solver.cpp Gpu/GpuSolver.cpp PROPERTIES
  COMPILE_OPTIONS -Wno-deprecated-declarations)
