add_executable(braid-capi-test capi.c)
target_link_libraries(braid-capi-test PRIVATE BraidCAPI)
set_target_properties(braid-capi-test PROPERTIES
  LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
