# Compiled libraries link this archive with the C library alone, so it may use
# nothing of the C++ library or the sanitizers that is not in a header.
add_library(BraidRuntime STATIC
  Arena.cpp
  BFloat.cpp
  Call.cpp
  Cores.cpp
  Cpu.cpp
  Driver.cpp
  Frame.cpp
  GpuCall.cpp
  GpuCopy.cpp
  GpuSession.cpp
  Layout.cpp
  Threads.cpp
  Work.cpp
)
target_compile_options(BraidRuntime PRIVATE
  -O2 -fno-strict-aliasing -fno-exceptions -fno-rtti -fno-sanitize=all -fvisibility=hidden -U_GLIBCXX_ASSERTIONS)
find_package(Threads REQUIRED)
target_link_libraries(BraidRuntime PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)
braid_install(BraidRuntime)
