add_braid_library(BraidPlanning
  Partition.cpp
  Plan.cpp
  Planner.cpp
  Report.cpp
  Split.cpp
  LINK BraidAnalysis BraidTarget
)
