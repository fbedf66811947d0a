add_braid_library(BraidRagged
  Export.cpp
  Flatten.cpp
  FuseRows.cpp
  Invariants.cpp
  Layouts.cpp
  LowerRagged.cpp
  Pages.cpp
  Rebase.cpp
  RowOps.cpp
  Slices.cpp
  Tables.cpp
  LINK BraidAnalysis BraidTarget
)
