add_braid_unittest(BraidModelTests CostTest.cpp GpuTest.cpp RegisterTileTest.cpp SolverTest.cpp
  LINK BraidVectorKernel)
