# Unless a case says otherwise: decoding in bf16, with 32 query heads on 8 KV heads of 128.
sweeps:
  - op: paged_attention
    impls: [triton, vllm_fa3, vllm_fa3_planned, vllm_triton, flashinfer, xqa, sglang, lmdeploy, torch_flex]
    include:
      - {<<: &llama {heads: 8, head_dim: 128, lengths: equal}, seqs: 1, seq_len: [1024, 32768], quant: &both [none, fp8_e4m3]}
      - {<<: *llama, seqs: 8, seq_len: 4096, quant: *both}
      - {<<: *llama, seqs: [64, 256], seq_len: 2048, quant: *both}
      - {<<: *llama, seqs: 8, seq_len: 4096, q_len: 16, tree: branching}
      - {<<: *llama, seqs: 1, seq_len: [2048, 10240], q_len: 2048}
  - op: paged_attention
    impls: [triton, lmdeploy]
    matrix: {<<: *llama, seqs: 256, seq_len: 2048, quant: [int8_token, uint8_token, int4_token, nvfp4]}
  - op: paged_attention
    impls: [triton, vllm_fa3, flashmla, flashinfer, sglang, lmdeploy]
    matrix: {heads: 1, head_dim: 576, v_head_dim: 512, k_only: true, group: [16, 128], block_size: 64, lengths: equal, seqs: [8, 64], seq_len: 4096}
