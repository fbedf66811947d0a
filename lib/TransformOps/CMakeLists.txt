add_braid_library(BraidTransformOps
  TransformOps.cpp
  LINK BraidForming BraidPlanning BraidTiling
)

# With assertions, registering a transform op calls a function that only an MLIR
# with assertions has.
if(NOT LLVM_ENABLE_ASSERTIONS)
  target_compile_definitions(BraidTransformOps PRIVATE NDEBUG)
endif()
