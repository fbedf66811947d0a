# It links nothing of Braid's, and finds that in the tool that loads it.
if(MLIR_LINK_MLIR_DYLIB)
  add_library(ToyProvider MODULE Inputs/ToyProvider.cpp)
  set_target_properties(ToyProvider PROPERTIES PREFIX "" DEFINE_SYMBOL "")
  braid_use_mlir(ToyProvider)
endif()
