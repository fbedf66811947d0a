if(BRAID_BUILD_TESTS)
  add_subdirectory(braid-bench)
  add_subdirectory(braid-study)
endif()

# The installed tools find MLIR where the built ones do.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

function(add_braid_tool name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  list(TRANSFORM ARG_UNPARSED_ARGUMENTS PREPEND ${name}/)
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK})
  braid_use_mlir(${name})
  # The precompiled header is built for libraries: -fPIC, not -fPIE.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
  add_executable(Braid::${name} ALIAS ${name})
  set_property(GLOBAL APPEND PROPERTY BRAID_TOOLS ${name})
endfunction()

add_library(BraidToolCommon STATIC common/Common.cpp common/Progress.cpp
  braid-run/Bench.cpp braid-run/Inputs.cpp braid-run/Layouts.cpp)
target_link_libraries(BraidToolCommon PUBLIC BraidExecution)
braid_use_mlir(BraidToolCommon)

add_braid_tool(braid-opt braid-opt.cpp LINK BraidPipelines)
# A plugin's micro kernel provider uses the tool's copy of the dialect.
set_target_properties(braid-opt PROPERTIES ENABLE_EXPORTS ON)
add_braid_tool(braid-run braid-run.cpp LINK BraidToolCommon)
add_braid_tool(braid-tune braid-tune.cpp Search.cpp Subject.cpp LINK BraidToolCommon)
add_braid_tool(braid-compile braid-compile.cpp LINK BraidToolCommon)
if(TARGET BraidArmRuntime)
  add_dependencies(braid-compile BraidArmRuntime)
endif()

add_braid_tool(braid-lsp-server braid-lsp-server.cpp LINK BraidPipelines)

# A plugin has to share the MLIR of the tool that loads it.
if(MLIR_LINK_MLIR_DYLIB)
  add_library(BraidPlugin MODULE plugin/Plugin.cpp)
  target_link_libraries(BraidPlugin PRIVATE BraidPipelines)
  set_target_properties(BraidPlugin PROPERTIES PREFIX "" DEFINE_SYMBOL "" EXPORT_NAME Plugin)
  braid_use_mlir(BraidPlugin)
  set_property(GLOBAL APPEND PROPERTY BRAID_TOOLS BraidPlugin)
endif()
