add_braid_library(BraidTarget
  AttachTarget.cpp
  Attributes.cpp
  Host.cpp
  Presets.cpp
  LINK BraidRuntime
)
