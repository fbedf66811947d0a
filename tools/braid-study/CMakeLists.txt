find_package(Python3 REQUIRED COMPONENTS Interpreter)
configure_file(braid-study.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/braid-study @ONLY)
