# A C program that compiles its kernel as part of its build.
cmake_minimum_required(VERSION 3.20)
project(App LANGUAGES C)

find_package(Braid REQUIRED CONFIG)
add_custom_command(OUTPUT model.o model.h
  COMMAND Braid::braid-compile ${PROJECT_SOURCE_DIR}/model.mlir --emit=object -o model.o
  DEPENDS model.mlir)
add_executable(app main.c model.o)
target_include_directories(app PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(app PRIVATE Braid::Runtime)
