add_braid_library(BraidUkernels
  ExpandUkernels.cpp
  SelectUkernels.cpp
  Call/CallProvider.cpp
  Linalg/LinalgProvider.cpp
  Vector/Bf16.cpp
  Vector/Gemm.cpp
  Vector/GemmPrefetch.cpp
  Vector/GemmSum.cpp
  Vector/KernelBuilder.cpp
  Vector/Math.cpp
  Vector/Pointwise.cpp
  Vector/Softmax.cpp
  LINK BraidAnalysis BraidTarget
)
