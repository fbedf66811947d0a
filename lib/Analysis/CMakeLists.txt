add_braid_library(BraidAnalysis
  ChainAnalysis.cpp
  Contractions.cpp
  Extents.cpp
  Generics.cpp
  IndexMath.cpp
  Masks.cpp
  Ranges.cpp
  ScheduleAttribute.cpp
  Sizes.cpp
  LINK BraidDialect BraidModel BraidTarget
)
