add_braid_library(BraidGpu
  Arrays.cpp
  DeviceBuilder.cpp
  KernelScope.cpp
  Kernel.cpp
  Middle.cpp
  Mma.cpp
  Plan.cpp
  Results.cpp
  Roles.cpp
  WarpProduct.cpp
  Wgmma.cpp
  LINK BraidAnalysis
)
