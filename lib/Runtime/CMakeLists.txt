# Compiled libraries link this archive with the C library alone, so it may use
# nothing of the C++ library or the sanitizers that is not in a header.
add_library(BraidRuntime STATIC
  Cpu/Arena.cpp
  Cpu/BFloat.cpp
  Cpu/Call.cpp
  Cpu/Cores.cpp
  Cpu/Cpu.cpp
  Cpu/Crew.cpp
  Cpu/Frame.cpp
  Cpu/Layout.cpp
  Cpu/Stack.cpp
  Cpu/Threads.cpp
  Cpu/Work.cpp
  Gpu/Driver.cpp
  Gpu/GpuCall.cpp
  Gpu/GpuCopy.cpp
  Gpu/GpuSession.cpp
)
target_compile_options(BraidRuntime PRIVATE
  -O2 -fno-strict-aliasing -fno-exceptions -fno-rtti -fno-sanitize=all -fvisibility=hidden -U_GLIBCXX_ASSERTIONS)
find_package(Threads REQUIRED)
target_link_libraries(BraidRuntime PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)
braid_install(BraidRuntime)

# What Braid's own programs link, which the sanitizers may then see into.
if(BRAID_SANITIZE)
  get_target_property(sources BraidRuntime SOURCES)
  get_target_property(options BraidRuntime COMPILE_OPTIONS)
  list(REMOVE_ITEM options -fno-sanitize=all)
  add_library(BraidOwnRuntime STATIC ${sources})
  set_target_properties(BraidOwnRuntime PROPERTIES COMPILE_OPTIONS "${options}")
  target_link_libraries(BraidOwnRuntime PUBLIC $<TARGET_PROPERTY:BraidRuntime,LINK_LIBRARIES>)
else()
  add_library(BraidOwnRuntime ALIAS BraidRuntime)
endif()

# The same for AArch64, where Clang finds that architecture's headers, so that
# braid-compile can link libraries for it.
separate_arguments(cross UNIX_COMMAND "${sysroot}")
list(PREPEND cross ${CMAKE_CXX_COMPILER} --target=aarch64-linux-gnu)
execute_process(COMMAND ${cross} -print-file-name=libstdc++.a
  OUTPUT_VARIABLE cross_library ERROR_QUIET OUTPUT_STRIP_TRAILING_WHITESPACE)
if(cross_library MATCHES "^/.*aarch64" AND NOT CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  get_target_property(sources BraidRuntime SOURCES)
  get_target_property(options BraidRuntime COMPILE_OPTIONS)
  set(objects)
  foreach(source ${sources})
    cmake_path(GET source STEM name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.aarch64.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d
      COMMAND ${cross} -std=c++17 -fPIC ${options} -I${PROJECT_SOURCE_DIR}/include
              -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
      VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  set(archive ${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}/aarch64/libBraidRuntime.a)
  file(MAKE_DIRECTORY ${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}/aarch64)
  add_custom_command(OUTPUT ${archive} DEPENDS ${objects}
    COMMAND ${CMAKE_COMMAND} -E rm -f ${archive}
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/llvm-ar rcs ${archive} ${objects}
    VERBATIM)
  add_custom_target(BraidArmRuntime ALL DEPENDS ${archive})
  install(FILES ${archive} DESTINATION lib/aarch64)
endif()
