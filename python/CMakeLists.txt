# The package `braid`. In the build tree it is importable from build/python.

# On its own, this folder makes a wheel from a Braid that is built already.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.20)
  project(BraidPython LANGUAGES C CXX)
  find_package(Braid REQUIRED CONFIG)
endif()

if(Python3_EXECUTABLE AND NOT Python_EXECUTABLE)
  set(Python_EXECUTABLE ${Python3_EXECUTABLE})
endif()
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND AND SKBUILD)
  message(FATAL_ERROR "The Python package needs Python's headers (python3-dev) and nanobind")
elseif(NOT nanobind_FOUND)
  message(STATUS "Without Python's headers and nanobind, the Python package is left out")
  return()
endif()

set(site ${PROJECT_BINARY_DIR}/python)
nanobind_add_module(BraidPython NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN braid
  nanobind/Arrays.cpp
  nanobind/Kernel.cpp
  nanobind/Module.cpp
)
target_link_libraries(BraidPython PRIVATE Braid::Braid)
# A call has a few microseconds to spare, whatever the build type.
foreach(target BraidPython nanobind-static)
  target_compile_options(${target} PRIVATE -O2 -DNDEBUG)
endforeach()
set_target_properties(BraidPython PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${site}/braid)

if(SKBUILD)
  # Triton and others bring an LLVM of their own, which must never meet this one.
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/exports "{ global: PyInit__native; local: *; };")
  target_link_options(BraidPython PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports LINKER:--gc-sections
    LINKER:--as-needed)
  install(TARGETS BraidPython DESTINATION braid COMPONENT python)
  install(FILES $<TARGET_FILE:Braid::Runtime> DESTINATION braid/lib COMPONENT python)
  install(FILES $<TARGET_FILE_DIR:Braid::Runtime>/aarch64/libBraidRuntime.a
    DESTINATION braid/lib/aarch64 COMPONENT python OPTIONAL)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} braid/[a-z_]*)
list(FILTER sources EXCLUDE REGEX __pycache__)
file(MAKE_DIRECTORY ${site}/braid)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${site}/${source} SYMBOLIC)
endforeach()
# Exported libraries are linked with the runtime.
file(CREATE_LINK ${CMAKE_ARCHIVE_OUTPUT_DIRECTORY} ${site}/braid/lib SYMBOLIC)

# What an installation would register, so that `torch.compile` finds the backend.
file(WRITE ${site}/braid.dist-info/METADATA
  "Metadata-Version: 2.1\nName: braid\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${site}/braid.dist-info/entry_points.txt
  "[torch_dynamo_backends]\nbraid = braid.pytorch:backend\n")
