# Unless a case says otherwise: decoding in bf16, with 32 query heads on 8 KV heads of 128, in blocks of 16.
# LMDeploy does best with blocks of 64, and FlashAttention-3 with blocks of 256.
sweeps:
  - op: paged_attention
    impls: [triton, vllm_triton, flashinfer, xqa, sglang]
    include:
      - &one {<<: &llama {heads: 8, head_dim: 128, lengths: equal}, seqs: 1, seq_len: [1024, 32768], quant: &both [none, fp8_e4m3]}
      - &few {<<: *llama, seqs: 8, seq_len: 4096, quant: *both}
      - &many {<<: *llama, seqs: 64, seq_len: [1024, 8192], quant: *both}
      - &most {<<: *llama, seqs: 256, seq_len: 2048, quant: *both}
      - &skewed {<<: *llama, seqs: 64, seq_len: 65536, lengths: skewed, quant: *both}
      - &prompt {<<: *llama, seqs: 1, seq_len: [2048, 10240], q_len: 2048}
      - {<<: *llama, seqs: 64, seq_len: 8192, q_len: 16, tree: branching}
  - op: paged_attention
    impls: [triton, lmdeploy]
    include:
      - {<<: *one, block_size: 64}
      - {<<: *few, block_size: 64}
      - {<<: *many, block_size: 64}
      - {<<: *most, block_size: 64}
      - {<<: *skewed, block_size: 64}
      - {<<: *prompt, block_size: 64}
      - {<<: *most, block_size: 64, quant: [uint8_token, int4_token]}
  - op: paged_attention
    impls: [triton, vllm_fa3, vllm_fa3_planned]
    include:
      - {<<: *one, block_size: 256}
      - {<<: *few, block_size: 256}
      - {<<: *many, block_size: 256}
      - {<<: *most, block_size: 256}
      - {<<: *skewed, block_size: 256}
      - {<<: *prompt, block_size: 256}
  # flex_attention compiles anew for each case.
  - op: paged_attention
    impls: [triton, torch_flex]
    matrix: {<<: *few, quant: none, block_size: 128}
  - op: paged_attention
    impls: [triton, vllm_triton]
    matrix:
      <<: *most
      quant: [int8, fp8_e5m2, fp8_e4m3fnuz, uint8_affine, int8_token, fp8_token, uint8_token, int4_token, nvfp4]
  - op: paged_attention
    impls: [triton, vllm_fa3, flashmla, flashinfer, vllm_triton, sglang, lmdeploy]
    matrix: {heads: 1, head_dim: 576, v_head_dim: 512, k_only: true, group: [16, 128], block_size: 64, lengths: equal, seqs: [8, 64], seq_len: 4096}
