add_braid_library(BraidCAPI
  Braid.cpp
  Compile.cpp
  Derived.cpp
  Program.cpp
  LINK BraidExecution
)
