add_braid_library(BraidCAPI
  Braid.cpp
  Compile.cpp
  Derived.cpp
  Export.cpp
  Program.cpp
  LINK BraidExecution
)
