add_braid_library(BraidForming
  Atoms.cpp
  ChannelsLast.cpp
  Contractions.cpp
  FormChains.cpp
  Fuse.cpp
  Generalize.cpp
  Layouts.cpp
  MergeLoops.cpp
  Partition.cpp
  Sizes.cpp
  Softmax.cpp
  SplitLoops.cpp
  Stages.cpp
  Views.cpp
  LINK BraidAnalysis BraidDialect
)
