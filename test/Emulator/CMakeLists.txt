# Stands in for the CUDA driver where LD_LIBRARY_PATH names this folder.
add_library(BraidEmulator SHARED
  AsyncCopy.cpp
  Call.cpp
  Cluster.cpp
  Conversion.cpp
  Decoder.cpp
  Device.cpp
  DeviceMemory.cpp
  Float.cpp
  Integer.cpp
  LoadStore.cpp
  Matrix.cpp
  Modules.cpp
  Move.cpp
  Parser.cpp
  Scheduler.cpp
  SharedMemory.cpp
  Streams.cpp
  Sync.cpp
)
set_target_properties(BraidEmulator PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# It runs only where it is built, and is loaded by programs that have no
# sanitizer. A register is read as many types, and each operation rounds once.
target_compile_options(BraidEmulator PRIVATE
  -O2 -march=native -fno-sanitize=all -fno-strict-aliasing -ffp-contract=off -fno-math-errno)
set_target_properties(BraidEmulator PROPERTIES LINK_OPTIONS "")

# What the host code from MLIR's own GPU pipeline calls. It has no path to the
# emulator, so it too uses whichever driver the loader finds.
add_library(BraidMlirCudaRuntime SHARED MlirRuntime.cpp)
target_link_libraries(BraidMlirCudaRuntime PRIVATE BraidEmulator)
target_compile_options(BraidMlirCudaRuntime PRIVATE -fno-sanitize=all)
set_target_properties(BraidMlirCudaRuntime PROPERTIES
  OUTPUT_NAME mlir_cuda_runtime
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
  LINK_OPTIONS ""
  SKIP_BUILD_RPATH ON)
