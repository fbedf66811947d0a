add_braid_library(BraidGpu
  Array.cpp
  BoxCopy.cpp
  DeviceBuilder.cpp
  Fragment.cpp
  Product.cpp
  LINK BraidAnalysis
)
