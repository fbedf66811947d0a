!tokens = tensor<?x256xf16>
!outputs = tensor<?x512xf16>

func.func @mixture_of_experts(%x: !tokens, %offsets: tensor<?xi64>,
                              %experts: tensor<?x256x512xf16>) -> !outputs {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f16
  %xs = braid.ragged.from_offsets %x, %offsets
      : !tokens, tensor<?xi64> -> !braid.ragged<?x256xf16>
  %ys = braid.ragged.map ins(%xs : !braid.ragged<?x256xf16>) {
  ^bb0(%expert: index, %xi: !tokens):
    %w = tensor.extract_slice %experts[%expert, 0, 0] [1, 256, 512] [1, 1, 1]
        : tensor<?x256x512xf16> to tensor<256x512xf16>
    %count = tensor.dim %xi, %c0 : !tokens
    %empty = tensor.empty(%count) : !outputs
    %zeros = linalg.fill ins(%zero : f16) outs(%empty : !outputs) -> !outputs
    %yi = linalg.matmul ins(%xi, %w : !tokens, tensor<256x512xf16>)
        outs(%zeros : !outputs) -> !outputs
    braid.yield %yi : !outputs
  } -> !braid.ragged<?x512xf16>
  %rows = tensor.dim %x, %c0 : !tokens
  %y = braid.ragged.to_offsets %ys, %offsets sizes(%rows)
      : !braid.ragged<?x512xf16>, tensor<?xi64> -> !outputs
  return %y : !outputs
}
