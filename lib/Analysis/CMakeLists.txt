add_braid_library(BraidAnalysis
  ChainAnalysis.cpp
  Extents.cpp
  IndexMath.cpp
  Masks.cpp
  Ranges.cpp
  ScheduleAttribute.cpp
  Sizes.cpp
  LINK BraidDialect BraidModel
)
