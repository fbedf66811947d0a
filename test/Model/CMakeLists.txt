add_braid_unittest(BraidModelTests CostTest.cpp SolverTest.cpp LINK BraidModel)
