# What other projects see: the targets Braid::*, in the build tree and installed.

add_library(BraidAll INTERFACE)
set_target_properties(BraidAll PROPERTIES EXPORT_NAME Braid)
add_library(Braid::Braid ALIAS BraidAll)
get_property(libraries GLOBAL PROPERTY BRAID_LIBRARIES)
target_link_libraries(BraidAll INTERFACE ${libraries})
target_compile_features(BraidAll INTERFACE cxx_std_17)
target_include_directories(BraidAll SYSTEM INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
  $<INSTALL_INTERFACE:include>)
add_dependencies(BraidAll BraidGenerated)

if(NOT BRAID_INSTALL)
  return()
endif()

# braid-compile finds the runtime at ../lib, so the folders are not configurable.
set(package lib/cmake/braid)
get_property(tools GLOBAL PROPERTY BRAID_TOOLS)
install(TARGETS BraidAll ${libraries} ${tools} EXPORT Braid
  RUNTIME DESTINATION bin LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/include/ DESTINATION include
  FILES_MATCHING PATTERN *.h PATTERN *.h.inc PATTERN *.td PATTERN CMakeFiles EXCLUDE)
install(FILES LICENSE DESTINATION share/doc/braid)

include(CMakePackageConfigHelpers)
configure_file(cmake/BraidConfig.cmake.in ${package}/BraidConfig.cmake @ONLY)
configure_file(cmake/BraidUpstream.cmake ${package}/BraidUpstream.cmake COPYONLY)
write_basic_package_version_file(${package}/BraidConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)
export(EXPORT Braid NAMESPACE Braid:: FILE ${package}/BraidTargets.cmake)
install(EXPORT Braid NAMESPACE Braid:: FILE BraidTargets.cmake DESTINATION ${package})
foreach(name Config ConfigVersion Upstream)
  install(FILES ${PROJECT_BINARY_DIR}/${package}/Braid${name}.cmake DESTINATION ${package})
endforeach()
