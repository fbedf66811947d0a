add_braid_library(BraidPadding
  Axes.cpp
  Elements.cpp
  Pack.cpp
  Proof.cpp
  Tokens.cpp
  Unpad.cpp

  LINK BraidImport
)
