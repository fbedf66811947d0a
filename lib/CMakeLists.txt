# A folder depends only on those above it.
add_subdirectory(Model)
add_subdirectory(Dialect)
add_subdirectory(Analysis)
