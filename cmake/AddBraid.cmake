# How Braid's libraries and generated files are declared.

include(${LLVM_CMAKE_DIR}/TableGen.cmake)

add_compile_options(-Wall -Wextra -Wno-unused-parameter)
include_directories(SYSTEM ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS}
                    ${PROJECT_BINARY_DIR}/include)
include_directories(${PROJECT_SOURCE_DIR}/include)

# The compiler that built Braid links its shared libraries, as there may be no
# `cc`, nor a linker other than lld.
string(REGEX MATCH "--sysroot=[^ ]+" sysroot "${CMAKE_C_FLAGS}")
set(BRAID_LINK_COMMAND "'${CMAKE_C_COMPILER}' ${sysroot}")
if(EXISTS ${LLVM_TOOLS_BINARY_DIR}/ld.lld)
  string(APPEND BRAID_LINK_COMMAND " '-B${LLVM_TOOLS_BINARY_DIR}' -fuse-ld=lld")
endif()

add_custom_target(BraidGenerated)

# braid_tablegen(<file.td> <output> <mlir-tblgen arguments>...)
function(braid_tablegen source output)
  set(LLVM_TARGET_DEFINITIONS ${source})
  tablegen(MLIR ${output} ${ARGN})
  file(RELATIVE_PATH name ${PROJECT_BINARY_DIR} ${CMAKE_CURRENT_BINARY_DIR}/${output})
  string(MAKE_C_IDENTIFIER ${name} name)
  add_custom_target(${name} DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${output})
  add_dependencies(BraidGenerated ${name})
endfunction()

# Generates <folder>/Passes.h.inc, which declares register<group>Passes().
function(add_braid_passes folder group)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  braid_tablegen(${folder}/Passes.td ${folder}/Passes.h.inc -gen-pass-decls -name ${group})
endfunction()

# Makes `target` compile and link against MLIR.
function(braid_use_mlir target)
  target_link_libraries(${target} PUBLIC Braid::Upstream)
  add_dependencies(${target} BraidGenerated)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    # Executables can share the libraries' precompiled header only as PIC, and
    # ccache can restore it only if it records no timestamps.
    target_compile_options(${target} PRIVATE -fPIC
      "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  endif()
  get_property(earlier GLOBAL PROPERTY BRAID_MLIR_TARGETS)
  if(earlier)
    list(GET earlier 0 first)
    target_precompile_headers(${target} REUSE_FROM ${first})
  else()
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)
  endif()
  set_property(GLOBAL APPEND PROPERTY BRAID_MLIR_TARGETS ${target})
endfunction()

# Installs the library Braid<Name>, and exports it as Braid::<Name>.
function(braid_install library)
  string(REGEX REPLACE "^Braid" "" name ${library})
  set_target_properties(${library} PROPERTIES EXPORT_NAME ${name})
  add_library(Braid::${name} ALIAS ${library})
  set_property(GLOBAL APPEND PROPERTY BRAID_LIBRARIES ${library})
endfunction()

# add_braid_library(<name> <sources>... [LINK <libraries>...])
function(add_braid_library name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  braid_use_mlir(${name})
  braid_install(${name})
endfunction()
