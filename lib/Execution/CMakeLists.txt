add_braid_library(BraidExecution
  Array.cpp
  Check.cpp
  CodeGen.cpp
  DeviceArrays.cpp
  Image.cpp
  Jit.cpp
  Library.cpp
  Links.cpp
  Npy.cpp
  Optimize.cpp
  OutputFile.cpp
  Parts.cpp
  Profile.cpp
  Source.cpp
  LINK BraidPipelines
)

# Generated headers hold a copy of the C types, and the JIT finds upstream's
# printing functions beside LLVM.
set(abi_header ${PROJECT_SOURCE_DIR}/include/braid/Runtime/Abi.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${abi_header})
file(READ ${abi_header} BRAID_ABI)
string(REGEX REPLACE "^.*(#ifndef BRAID_RUNTIME_ABI_H)" "\\1" BRAID_ABI "${BRAID_ABI}")
configure_file(Config.h.in ${PROJECT_BINARY_DIR}/include/braid/Execution/Config.h @ONLY)
