sweeps:
  - op: paged_attention
    include:
      - {<<: &llama {heads: 8, head_dim: 128, lengths: equal}, seqs: 64, seq_len: 2048, quant: [none, fp8_e4m3, uint8_token, int4_token, nvfp4]}
      - {<<: *llama, seqs: 1, seq_len: [1024, 32768]}
      - {<<: *llama, seqs: 1, seq_len: 2048, q_len: 2048}
      - {heads: 1, head_dim: 576, v_head_dim: 512, k_only: true, group: [16, 128], block_size: 64, lengths: equal, seqs: 8, seq_len: 4096}
  - op: merge_attention
    matrix: {tokens: [16, 16384], heads: 32, lse: true}
  - op: moe_dispatch
    matrix: {tokens: [1, 4096], hidden: 7168, top_k: 8}
  - op: moe_combine
    matrix: {tokens: [1, 4096], hidden: 7168, top_k: 8}
  - op: rope_write
    matrix: {tokens: [1, 16384], heads: 8, norm: [none, both], strides: fused, context: 32768}
  - op: kv_copy
    matrix: {layers: 32, heads: 8, head_dim: 128, moves: 64, ends: [one_pool, to_host, from_host]}
