add_braid_library(BraidAnalysis
  ChainAnalysis.cpp
  IndexMath.cpp
  Masks.cpp
  ScheduleAttribute.cpp
  Sizes.cpp
  LINK BraidDialect BraidModel
)
