add_braid_unittest(BraidModelTests CostTest.cpp RegisterTileTest.cpp SolverTest.cpp
  LINK BraidModel)
