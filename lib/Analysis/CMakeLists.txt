add_braid_library(BraidAnalysis
  Bytes.cpp
  ChainAnalysis.cpp
  Constants.cpp
  Contractions.cpp
  Describe.cpp
  Extents.cpp
  Generics.cpp
  IndexMath.cpp
  LoopNames.cpp
  Masks.cpp
  Ranges.cpp
  ScheduleAttribute.cpp
  Sizes.cpp
  Stages.cpp
  LINK BraidDialect BraidModel BraidTarget
)
