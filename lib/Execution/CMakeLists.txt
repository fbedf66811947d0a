add_braid_library(BraidExecution
  Array.cpp
  Check.cpp
  CodeGen.cpp
  Jit.cpp
  Library.cpp
  Npy.cpp
  OutputFile.cpp
  Source.cpp
  LINK BraidPipelines
)

# Generated headers hold a copy of the C types, and the JIT finds upstream's
# printing functions beside LLVM.
set(abi_header ${PROJECT_SOURCE_DIR}/include/braid/Runtime/Abi.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${abi_header})
file(READ ${abi_header} BRAID_ABI)
string(REGEX REPLACE "^.*(#ifndef BRAID_RUNTIME_ABI_H)" "\\1" BRAID_ABI "${BRAID_ABI}")

# The compiler that built Braid links its shared libraries, as there may be no
# `cc`, nor a linker other than lld.
string(REGEX MATCH "--sysroot=[^ ]+" sysroot "${CMAKE_C_FLAGS}")
set(BRAID_LINK_COMMAND "'${CMAKE_C_COMPILER}' ${sysroot}")
if(EXISTS ${LLVM_TOOLS_BINARY_DIR}/ld.lld)
  string(APPEND BRAID_LINK_COMMAND " '-B${LLVM_TOOLS_BINARY_DIR}' -fuse-ld=lld")
endif()
configure_file(Config.h.in ${PROJECT_BINARY_DIR}/include/braid/Execution/Config.h @ONLY)
