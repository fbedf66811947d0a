# A compiler with a dialect of its own, which uses Braid as any other project would.
cmake_minimum_required(VERSION 3.20)
project(Toy LANGUAGES C CXX)

set(TOY_BRAID_SOURCE "" CACHE PATH "A checkout of Braid to build, instead of finding a package")
if(TOY_BRAID_SOURCE)
  find_package(MLIR REQUIRED CONFIG)
  add_subdirectory(${TOY_BRAID_SOURCE} braid EXCLUDE_FROM_ALL)
else()
  find_package(Braid 0.1 REQUIRED CONFIG)
endif()

add_executable(toy-opt toy-opt.cpp)
target_link_libraries(toy-opt PRIVATE Braid::Braid)
if(NOT MLIR_LINK_MLIR_DYLIB)
  target_link_libraries(toy-opt PRIVATE MLIROptLib MLIRFuncDialect)
endif()

find_program(LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_custom_target(check-toy
  COMMAND Python3::Interpreter ${LIT} -v ${PROJECT_SOURCE_DIR}/test
          -Dbuild=${PROJECT_BINARY_DIR} -Dtools=${LLVM_TOOLS_BINARY_DIR} -Dlibs=${LLVM_LIBRARY_DIR}
  DEPENDS toy-opt)
