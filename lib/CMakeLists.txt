# A folder depends only on those above it.
add_subdirectory(Runtime)
add_subdirectory(Model)
add_subdirectory(Target)
add_subdirectory(Dialect)
add_subdirectory(Analysis)
add_subdirectory(Transforms/Forming)
add_subdirectory(Transforms/Planning)
add_subdirectory(Transforms/Residual)
