add_braid_library(BraidCAPI
  Braid.cpp
  Compile.cpp
  Program.cpp
  LINK BraidExecution
)
