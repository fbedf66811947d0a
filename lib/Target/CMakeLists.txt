add_braid_library(BraidTarget
  AttachTarget.cpp
  Attributes.cpp
  Entries.cpp
  Gpu.cpp
  Host.cpp
  Presets.cpp
  LINK BraidOwnRuntime
)
