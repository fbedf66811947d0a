# It links nothing of Braid's, and finds that in the tool that loads it.
if(MLIR_LINK_MLIR_DYLIB)
  foreach(plugin ToyProvider NarrowMma)
    add_library(${plugin} MODULE Inputs/${plugin}.cpp)
    set_target_properties(${plugin} PROPERTIES PREFIX "" DEFINE_SYMBOL "")
    braid_use_mlir(${plugin})
  endforeach()
endif()
