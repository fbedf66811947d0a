add_braid_library(BraidPlanning
  GpuPlanner.cpp
  Partition.cpp
  Plan.cpp
  Planner.cpp
  Records.cpp
  Report.cpp
  Split.cpp
  LINK BraidAnalysis BraidGpu BraidTarget
)
