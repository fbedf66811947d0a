add_braid_library(BraidUkernels
  ExpandUkernels.cpp
  SelectUkernels.cpp
  Linalg/LinalgProvider.cpp
  Vector/Gemm.cpp
  Vector/KernelBuilder.cpp
  Vector/Math.cpp
  Vector/Pointwise.cpp
  Vector/Softmax.cpp
  LINK BraidAnalysis BraidTarget
)
