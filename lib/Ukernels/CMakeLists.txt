# What the vector provider tells the planner needs no IR.
add_library(BraidVectorKernel STATIC Vector/RegisterTile.cpp Vector/VectorKernel.cpp)
target_link_libraries(BraidVectorKernel PUBLIC BraidModel)
braid_install(BraidVectorKernel)

add_braid_library(BraidUkernels
  ExpandUkernels.cpp
  SelectUkernels.cpp
  Amx/AmxProvider.cpp
  Call/CallProvider.cpp
  Fma/Elements.cpp
  Fma/Fetch.cpp
  Fma/Map.cpp
  Fma/Positions.cpp
  Fma/Product.cpp
  Fma/Reduce.cpp
  Fma/Softmax.cpp
  Fma/Store.cpp
  Linalg/LinalgProvider.cpp
  Mma/Mma.cpp
  Vector/DotProducts.cpp
  Vector/Gemm.cpp
  Vector/GemmDecoding.cpp
  Vector/GemmMatrices.cpp
  Vector/GemmPrefetch.cpp
  Vector/GemmSum.cpp
  Vector/KernelBuilder.cpp
  Vector/Math.cpp
  Vector/Pointwise.cpp
  Vector/Reduce.cpp
  Vector/ScalarBody.cpp
  Vector/Softmax.cpp
  Wgmma/Wgmma.cpp
  LINK BraidAnalysis BraidGpu BraidPipelining BraidTarget BraidVectorKernel
)
