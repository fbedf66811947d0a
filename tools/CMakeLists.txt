add_subdirectory(braid-bench)
