# The listed cases of rope_write, by kind of fault.
sweeps:
  # Strides, head counts, overflow and launch limits.
  - op: rope_write
    include:
      - {strides: [fused, k_fused], layout: [interleaved, halves]}
      - {strided_tensor: cos_sin}
      - {misalign: true}
      - {far: [rows, cache]}
      - {tokens: 65537, heads: 1, group: 1, head_dim: 8}

  # Part of a head, in either pairing. Kernels change method at about 10,240 heads in all.
  - op: rope_write
    include:
      - {rotary: 64, head_dim: [128, 256], norm: [none, both], interleaved: [false, true]}
      - {tokens: 1300, head_dim: 96}
      - {heads: 1, head_dim: 576, k_only: true, rope_start: 512, interleaved: true, quant: [none, fp8_e4m3]}

  # Each tensor in its own dtype, and positions that 16 bits cannot hold.
  - op: rope_write
    include:
      - {norm: both, wide_norm: [false, true], wide_table: [false, true]}
      - {norm: [q, k, both], eps: 0.25}
      - {norm: both, values: wide, dtype: fp16}
      - {context: 100003, head_dim: 16, position_dtype: [int64, int32]}

  # Formats.
  - op: rope_write
    matrix: {quant: [int8, fp8_e4m3, uint8_affine, int8_token, uint8_token, int4_token, nvfp4], norm: both}

  # Padding, stale state and races.
  - op: rope_write
    include:
      - {padding: [tail, mixed], spare_rows: [0, 3]}
      - {tokens: 0}
      - {replays: 3}
      - {early_signal: true}
      - {repeats: 20, tokens: 8, heads: 8, group: 8, norm: both}
