add_subdirectory(braid-bench)
add_subdirectory(braid-study)
function(add_braid_tool name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  list(TRANSFORM ARG_UNPARSED_ARGUMENTS PREPEND ${name}/)
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK})
  braid_use_mlir(${name})
  # The precompiled header is built for libraries: -fPIC, not -fPIE.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
endfunction()

add_braid_library(BraidToolCommon common/Common.cpp common/Progress.cpp LINK BraidExecution)

add_braid_tool(braid-opt braid-opt.cpp LINK BraidPipelines)
add_braid_tool(braid-run braid-run.cpp Bench.cpp Inputs.cpp Layouts.cpp LINK BraidToolCommon)
add_braid_tool(braid-compile braid-compile.cpp LINK BraidToolCommon)

add_library(BraidPlugin MODULE plugin/Plugin.cpp)
target_link_libraries(BraidPlugin PRIVATE BraidPipelines)
set_target_properties(BraidPlugin PROPERTIES PREFIX "" DEFINE_SYMBOL "")
braid_use_mlir(BraidPlugin)
