# Generates the op and pass references into the build tree. The target
# update-docs copies them to docs/reference, and a test checks that it has.

function(add_braid_reference page pattern)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/braid/${pattern})
  file(GLOB_RECURSE definitions ${PROJECT_SOURCE_DIR}/include/braid/*.td)
  list(TRANSFORM sources REPLACE "(.+)" "include \"\\1\"\n" OUTPUT_VARIABLE includes)
  string(JOIN "" includes ${includes})
  file(CONFIGURE OUTPUT ${page}.td CONTENT "${includes}")
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE upstream)
  add_custom_command(OUTPUT reference/${page}.md
    COMMAND mlir-tblgen ${ARGN} ${page}.td -o reference/${page}.md
            -I${PROJECT_SOURCE_DIR}/include ${upstream}
    DEPENDS ${page}.td ${definitions})
endfunction()

file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/reference)
add_braid_reference(ops Dialect/*Ops.td -gen-dialect-doc -dialect=braid)
add_braid_reference(transform TransformOps.td -gen-op-doc "-op-include-regex=braid")
add_braid_reference(passes Passes.td -gen-pass-doc)
add_custom_target(BraidReference ALL
  DEPENDS reference/ops.md reference/passes.md reference/transform.md)

add_custom_target(update-docs
  COMMAND ${CMAKE_COMMAND} -E copy_directory reference ${CMAKE_CURRENT_SOURCE_DIR}/reference
  DEPENDS BraidReference)
