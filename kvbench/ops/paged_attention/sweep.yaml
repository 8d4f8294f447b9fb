# Unless a case says otherwise: decoding in bf16, with 32 query heads on 8 KV heads of 128.
sweeps:
  - op: paged_attention
    impls: [triton, torch]
    include:
      - {<<: &llama {heads: 8, head_dim: 128, lengths: equal}, seqs: 1, seq_len: [1024, 32768], quant: [none, fp8_e4m3]}
      - {<<: *llama, seqs: 8, seq_len: 4096, quant: [none, fp8_e4m3]}
      - {<<: *llama, seqs: 64, seq_len: 1024, quant: [none, fp8_e4m3, uint8_token, int4_token, nvfp4]}
      - {<<: *llama, seqs: 8, seq_len: 4096, q_len: 16, tree: branching}
      - {<<: *llama, seqs: 1, seq_len: 2048, q_len: 2048}
      - {heads: 1, head_dim: 576, v_head_dim: 512, k_only: true, group: [16, 128], lengths: equal, seqs: 8, seq_len: 4096}
