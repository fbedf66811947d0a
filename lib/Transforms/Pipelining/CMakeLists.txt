add_braid_library(BraidPipelining
  Barriers.cpp
  Loops.cpp
  Overlap.cpp
  PipelineCopies.cpp
  Roles.cpp
  ThreadCopies.cpp
  LINK BraidGpu BraidTarget
)
