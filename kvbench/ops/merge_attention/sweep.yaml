sweeps:
  - op: merge_attention
    impls: [triton, torch, vllm, vllm_triton, sglang, flashinfer]
    matrix: {tokens: [16, 256, 4096, 16384], heads: 32, lse: true}
