add_braid_library(BraidPlanning
  Branch.cpp
  GpuChains.cpp
  Join.cpp
  Partition.cpp
  Plan.cpp
  Planner.cpp
  Records.cpp
  Report.cpp
  Split.cpp
  LINK BraidForming BraidTarget
)
