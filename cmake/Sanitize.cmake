# Builds Braid with AddressSanitizer and UndefinedBehaviorSanitizer, for tools/check-memory.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "BRAID_SANITIZE needs Clang")
endif()

# Python and mlir-opt load Braid as a module, so they have to preload this library.
execute_process(
  COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
  OUTPUT_VARIABLE BRAID_SANITIZER_LIBRARY OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET BRAID_SANITIZER_LIBRARY PARENT_PATH folder)

# Generated functions carry no type for the check of indirect calls.
add_compile_options(-fsanitize=address,undefined -fno-sanitize=function,vptr
  -fno-sanitize-recover=all -fno-omit-frame-pointer)
add_link_options(-fsanitize=address,undefined -shared-libasan LINKER:-rpath,${folder})
