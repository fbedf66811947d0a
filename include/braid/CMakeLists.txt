add_subdirectory(Dialect)
add_braid_passes(Target BraidTarget)
add_braid_passes(Transforms/Tiling BraidTiling)
add_braid_passes(Ukernels BraidUkernel)
