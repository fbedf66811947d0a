find_package(Python3 REQUIRED COMPONENTS Interpreter)
configure_file(braid-bench.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/braid-bench @ONLY)
