find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_package(GTest REQUIRED)
find_program(LLVM_EXTERNAL_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

# Tests configure other projects with this build's toolchain.
set(cmake_options "-GNinja --log-level=ERROR --no-warn-unused-cli")
foreach(name CMAKE_C_COMPILER CMAKE_CXX_COMPILER CMAKE_C_FLAGS CMAKE_CXX_FLAGS
        CMAKE_EXE_LINKER_FLAGS CMAKE_MODULE_LINKER_FLAGS MLIR_DIR Python3_EXECUTABLE)
  string(APPEND cmake_options " '-D${name}=${${name}}'")
endforeach()

# The manual's examples are tests too.
foreach(suite test docs/examples)
  configure_file(lit.site.cfg.py.in ${PROJECT_BINARY_DIR}/${suite}/lit.site.cfg.py @ONLY)
endforeach()
configure_file(lit.unit.cfg.py.in ${PROJECT_BINARY_DIR}/unittests/lit.site.cfg.py @ONLY)

# add_braid_unittest(<name ending in Tests> <sources>... [LINK <libraries>...])
function(add_braid_unittest name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK} GTest::gtest_main)
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unittests)
endfunction()

add_subdirectory(Emulator)
add_subdirectory(CAPI)
add_subdirectory(Model)
add_subdirectory(Runtime)
add_subdirectory(Ukernels)

# Runs what the default target has built.
add_custom_target(check-braid
  COMMAND ${Python3_EXECUTABLE} ${LLVM_EXTERNAL_LIT} -sv test docs/examples unittests
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
  USES_TERMINAL)

# Only Braid's own programs are traced.
add_custom_target(check-braid-valgrind
  COMMAND ${Python3_EXECUTABLE} ${LLVM_EXTERNAL_LIT} -sv --param valgrind test/Transforms/Forming
          test/Transforms/Graph test/Transforms/Import/check-sizes.mlir test/Conversion/refusals.mlir
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
  USES_TERMINAL)
