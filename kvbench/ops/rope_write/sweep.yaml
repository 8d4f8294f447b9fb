sweeps:
  - op: rope_write
    impls: [triton, torch]
    include:
      - {tokens: &sizes [1, 256, 4096], heads: 8, norm: [none, both], quant: [none, fp8_e4m3], context: 32768}
      - {tokens: *sizes, heads: 1, group: 16, head_dim: 576, k_only: true, rope_start: 512, context: 32768}
