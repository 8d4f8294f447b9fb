sweeps:
  - op: rope_write
    impls: [triton, torch, vllm, sglang, flashinfer, lmdeploy]
    include:
      - {tokens: &sizes [1, 256, 4096, 32768], heads: 8, norm: [none, both], quant: [none, fp8_e4m3], strides: fused, context: 32768}
      # MLA. vLLM takes only a table of the rows' dtype, and SGLang only one of fp32.
      - {tokens: *sizes, heads: 1, group: 16, head_dim: 576, k_only: true, rope_start: 512, strides: fused, context: 32768, wide_table: [false, true]}
      - {tokens: *sizes, heads: 1, group: 16, head_dim: 576, k_only: true, rope_start: 512, strides: fused, context: 32768, wide_table: false, quant: fp8_e4m3}
