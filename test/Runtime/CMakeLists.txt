add_braid_unittest(RuntimeTests RuntimeTest.cpp LINK BraidRuntime)
