# Defines Braid::Upstream, the MLIR and LLVM libraries that Braid's archives need.
#
# The project that links decides which those are, so the installed package runs
# this file too. It follows the variables that upstream's own helpers follow:
# two copies of MLIR would give two of every TypeID and command-line option.

# Sets `result` to the archives of MLIR, less those that are not for compilers.
function(braid_get_mlir_archives result)
  get_property(libraries GLOBAL PROPERTY MLIR_ALL_LIBS)
  list(FILTER libraries EXCLUDE REGEX
    "Test|CAPI|TableGen|Tblgen|MlirOptMain|JitRunner|ExecutionEngine$|Runtime$")
  set(archives)
  foreach(library IN LISTS libraries)
    if(TARGET ${library})
      get_target_property(type ${library} TYPE)
      if(type STREQUAL STATIC_LIBRARY)
        list(APPEND archives ${library})
      endif()
    endif()
  endforeach()
  set(${result} ${archives} PARENT_SCOPE)
endfunction()

# Sets `result` to the components of LLVM that Braid calls.
function(braid_get_llvm_archives result)
  # MLIR's own archives call AMDGPU and SPIRV.
  set(backends ${LLVM_TARGETS_TO_BUILD})
  list(FILTER backends INCLUDE REGEX "^(X86|AArch64|NVPTX|AMDGPU|SPIRV)$")
  llvm_map_components_to_libnames(archives ${backends} orcjit passes)
  set(${result} ${archives} PARENT_SCOPE)
endfunction()

# Sets `result` to the files of the given archives and of all that they need,
# but for libLLVM, which Debian's archives of MLIR ask for.
function(braid_get_archive_files result)
  set(pending ${ARGN})
  set(seen LLVM)
  set(files)
  while(pending)
    list(POP_FRONT pending library)
    string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" library ${library})
    if(library MATCHES "^(MLIR|LLVM)" AND NOT library IN_LIST seen)
      list(APPEND seen ${library})
      get_target_property(type ${library} TYPE)
      if(type STREQUAL STATIC_LIBRARY)
        list(APPEND files $<TARGET_FILE:${library}>)
      endif()
      get_property(needs TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
      list(APPEND pending ${needs})
    endif()
  endwhile()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

function(braid_add_upstream)
  if(BRAID_BUNDLE_UPSTREAM)
    # A wheel holds its own MLIR and LLVM.
    braid_get_mlir_archives(mlir)
    braid_get_llvm_archives(llvm)
    braid_get_archive_files(files ${mlir} ${llvm})
    string(JOIN " " group -Wl,--start-group ${files} -Wl,--end-group)
    set(libraries ${group} ${CMAKE_DL_LIBS})
    if(LLVM_ENABLE_ZLIB)
      list(APPEND libraries z)
    endif()
    if(LLVM_ENABLE_ZSTD)
      list(APPEND libraries -l:libzstd.a)
    endif()
  elseif(MLIR_LINK_MLIR_DYLIB)
    set(libraries MLIR LLVM)
  else()
    braid_get_mlir_archives(mlir)
    set(llvm LLVM)
    if(NOT LLVM_LINK_LLVM_DYLIB)
      braid_get_llvm_archives(llvm)
    endif()
    set(libraries ${mlir} ${llvm})
  endif()
  add_library(Braid::Upstream INTERFACE IMPORTED)
  target_link_libraries(Braid::Upstream INTERFACE ${libraries})
  target_include_directories(Braid::Upstream INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
  if(NOT LLVM_ENABLE_RTTI)
    target_compile_options(Braid::Upstream INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-fno-rtti>)
  endif()
endfunction()

if(NOT TARGET Braid::Upstream)
  braid_add_upstream()
endif()
