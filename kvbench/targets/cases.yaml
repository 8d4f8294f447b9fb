# Few cases that reach every Triton function, every branch that depends on the chip, and the largest users of shared
# memory. Compiling is slow, so a case tries several things at once, and k_only shortens it.
sweeps:
  - op: kv_write
    include:
      - {quant: fp8_e4m3, tokens: 4096, packed_keys: true, head_scales: true}
      - {quant: nvfp4, k_only: true, tokens: 4096}
      - {quant: fp8_e5m2, dtype: fp16, k_only: true}
  - op: kv_fill
    include:
      - {quant: fp8_e4m3fnuz, dtype: fp32, window: 24, sinks: 4, heads: 3, k_only: true}
      - {quant: int8, layout: contiguous, k_only: true}
  - op: kv_gather
    matrix: {quant: int4_token, starts: true, k_only: true}
  - op: kv_convert
    matrix: {quant: fp8_e4m3, dequantize: true, src_layout: apart, dst_layout: apart}
  - op: moe_topk
    matrix: {experts: 1024, top_k: 2, method: softmax_topk}
  - op: moe_permute
    matrix: {experts: 1024, tokens: [64, 16384]}
  - op: moe_route
    matrix: {tokens: 4, experts: 64, top_k: 2, method: sigmoid_topk, bias: small, groups: 4, top_groups: 1, packed: true}
  - op: tree_mask
    matrix: {requests: [3, 1025], tile_kv: 32, total_words: true}
  - op: encoder_attention
    matrix: {head_dim: 128, rel_bias: true}
  - op: encoder
    matrix: {model: seeded:bart-tiny, dtype: fp32, seq_len: 16}
