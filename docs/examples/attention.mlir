// One attention layer of BERT-base: 12 heads of size 64 over 512 tokens.
//
// RUN: braid-run %s --explain --check 2>&1 | FileCheck %s
// CHECK: softmax

func.func @attention(%q: tensor<12x512x64xf32>, %k: tensor<12x512x64xf32>,
                     %v: tensor<12x512x64xf32>) -> tensor<12x512x64xf32> {
  %zero = arith.constant 0.0 : f32
  %scale = arith.constant dense<0.125> : tensor<12x512x512xf32>
  %square = tensor.empty() : tensor<12x512x512xf32>
  %result = tensor.empty() : tensor<12x512x64xf32>

  %scores0 = linalg.fill ins(%zero : f32) outs(%square : tensor<12x512x512xf32>)
      -> tensor<12x512x512xf32>
  %scores = linalg.contract
      indexing_maps = [affine_map<(h, m, l, k) -> (h, m, k)>,
                       affine_map<(h, m, l, k) -> (h, l, k)>,
                       affine_map<(h, m, l, k) -> (h, m, l)>]
      ins(%q, %k : tensor<12x512x64xf32>, tensor<12x512x64xf32>)
      outs(%scores0 : tensor<12x512x512xf32>) -> tensor<12x512x512xf32>
  %scaled = arith.mulf %scores, %scale : tensor<12x512x512xf32>
  %weights = linalg.softmax dimension(2) ins(%scaled : tensor<12x512x512xf32>)
      outs(%square : tensor<12x512x512xf32>) -> tensor<12x512x512xf32>

  %out0 = linalg.fill ins(%zero : f32) outs(%result : tensor<12x512x64xf32>)
      -> tensor<12x512x64xf32>
  %out = linalg.batch_matmul
      ins(%weights, %v : tensor<12x512x512xf32>, tensor<12x512x64xf32>)
      outs(%out0 : tensor<12x512x64xf32>) -> tensor<12x512x64xf32>
  return %out : tensor<12x512x64xf32>
}
