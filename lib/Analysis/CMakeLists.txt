add_braid_library(BraidAnalysis
  ChainAnalysis.cpp
  Masks.cpp
  ScheduleAttribute.cpp
  LINK BraidDialect BraidModel
)
