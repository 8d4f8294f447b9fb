# The conformance suite of kv_write, by kind of fault.
sweeps:
  # Every dtype in every format. K's and V's scales are unequal, and neither is 1.
  - op: kv_write
    matrix:
      dtype: [fp32, fp16, bf16]
      quant: [none, int8, fp8_e4m3, fp8_e5m2, fp8_e4m3fnuz, uint8_affine, int8_token, fp8_token, uint8_token, int4_token, nvfp4]

  # Strides and alignment. Slicing both K and V from one row hides a kernel that uses K's strides for V.
  - op: kv_write
    matrix:
      layout: [hnd, interleaved, cross_layer, padded, mixed, contiguous]
      quant: [none, fp8_e4m3]
  - op: kv_write
    matrix:
      tokens: 5
      strides: [fused, k_fused, v_fused, transposed, padded]
      quant: [none, fp8_e4m3]
  - op: kv_write
    matrix: {layout: mixed, strides: v_fused, padding: mixed, quant: [int8, int8_token, fp8_token, uint8_token, int4_token, nvfp4]}
  - op: kv_write
    matrix: {misalign: true, quant: [none, int8, fp8_e4m3, int4_token]}
  - op: kv_write
    include:
      - {odd_strides: true, heads: 1}
      - {heads: 1, head_dim: 64, v_head_dim: 33, strides: fused, layout: interleaved, block_size: 3}
      - {odd_strides: true, tokens: 1}
      - {odd_strides: true, block_size: 1, quant: [none, fp8_token]}
      - {packed_keys: true, dtype: [fp32, bf16], quant: [none, fp8_e4m3], padding: mixed}

  # Padding and dead memory. Dead rows hold NaN.
  - op: kv_write
    matrix: {padding: [tail, mixed, all], quant: [none, fp8_e4m3, int8_token], slot_dtype: [int64, int32]}
  - op: kv_write
    include:
      - {tokens: 2, padding: tail}
      - {tokens: 5, spare_rows: 3, quant: [none, int8, uint8_token]}

  # Sizes at and past boundaries, up to rows of 8,192 values.
  - op: kv_write
    matrix: {heads: 3, head_dim: [1, 46, 64, 72, 80, 96, 192, 256], quant: [none, fp8_e4m3]}
  - op: kv_write
    include:
      - {tokens: [1, 16, 33, 257], order: [scattered, sequence]}
      - {block_size: [1, 7, 24, 64], tokens: 70, heads: 2}
      - {block_size: 256, tokens: 300, heads: 1, head_dim: 16, order: sequence}
      - {heads: [1, 5, 40, 64], tokens: 5, quant: [none, fp8_e4m3]}
      - {heads: 1, head_dim: 576, k_only: [true, false], quant: [none, fp8_e4m3, fp8_token]}
      - {head_dim: 192, v_head_dim: 128, heads: 2, quant: [none, fp8_e4m3, int8_token, nvfp4]}
      - {head_dim: 64, v_head_dim: 96, heads: 2, layout: interleaved, quant: [none, int4_token]}

  # Extreme and one-sided values. A head size of 96 leaves lanes that must stay out of a row's min and max.
  - op: kv_write
    matrix:
      tokens: 4
      head_dim: 96
      quant: [int8_token, fp8_token, uint8_token, int4_token, nvfp4]
      values: [positive, negative, constant, wide, nonfinite, edges]
  - op: kv_write
    matrix: {tokens: 4, dtype: fp16, quant: [uint8_token, int4_token], values: [constant, wide]}

  # Quantisation rules: every tie and edge, and all 65,536 patterns of each 16-bit dtype.
  - op: kv_write
    matrix: {quant: [int8, fp8_e4m3, fp8_e5m2, fp8_e4m3fnuz, uint8_affine], values: edges, dtype: fp32, k_scale: 0.25, v_scale: 3}
  - op: kv_write
    matrix:
      tokens: 64
      values: bits
      dtype: [fp16, bf16]
      quant: [none, int8, fp8_e4m3, fp8_e5m2, fp8_e4m3fnuz, uint8_affine]
  - op: kv_write
    include:
      - {values: bits, dtype: fp32}
      - {head_scales: true, heads: [3, 8], quant: [int8, fp8_e4m3]}

  # Scales for more heads than a tile holds, and rows of all 45 magnitudes, which make some group scales subnormal.
  - op: kv_write
    include:
      - {heads: 40, head_dim: 16, tokens: 5, head_scales: true, quant: fp8_e4m3}
      - {heads: 40, head_dim: 16, tokens: 5, quant: int4_token}
      - {heads: 2, head_dim: 32, tokens: 24, values: wide, quant: nvfp4}

  # Scales of 1, which invite a short cut.
  - op: kv_write
    include:
      - {k_scale: 1, v_scale: 1, values: edges, quant: [int8, fp8_e4m3, fp8_e5m2]}
      - {k_scale: 1, quant: fp8_e4m3}
      - {v_scale: 1, quant: fp8_e4m3}

  # Empty structure.
  - op: kv_write
    matrix: {tokens: 0, spare_rows: [0, 2], quant: [none, fp8_e4m3]}

  # 32-bit overflow.
  - op: kv_write
    include:
      - {far: cache, tokens: 6, slot_dtype: [int64, int32], quant: [none, fp8_e4m3]}
      - {far: cache, tokens: 6, block_size: 1, slot_dtype: int32}
      - {far: rows, tokens: 6, quant: [none, fp8_e4m3]}

  # Launch limits.
  - op: kv_write
    matrix: {tokens: [65535, 65536, 65537], heads: 1, head_dim: 8}

  # Engines have a kernel of its own for each family of formats and for MLA, so each meets each kind of fault.
  - op: kv_write
    include:
      - {far: [cache, rows], tokens: 6, slot_dtype: int32, quant: &families [int8_token, int4_token, nvfp4]}
      - {tokens: 65537, heads: 1, head_dim: 2, quant: [fp8_e4m3, int8_token]}
      - {tokens: 0, quant: *families}
      - {heads: 5, head_dim: 270, tokens: 5, quant: [int8_token, int4_token]}
      - {heads: 5, head_dim: 272, tokens: 5, quant: nvfp4}
      - {<<: &mla {heads: 1, head_dim: 576, k_only: true}, strides: padded, layout: padded, padding: mixed, spare_rows: 3, quant: [none, fp8_e4m3]}
      - {<<: *mla, far: [cache, rows], tokens: 6, slot_dtype: int32}
      - {<<: *mla, tokens: [0, 65537], head_dim: 8}
      - {packed_keys: true, strides: [k_fused, v_fused], spare_rows: 3}
      - {packed_keys: true, heads: 3, head_dim: 80, block_size: 24}
      - {<<: &prompt {packed_keys: true, order: sequence, tokens: 1100, heads: 2, head_dim: 48}, block_size: [16, 24, 256], padding: [none, mixed]}
      - {<<: *prompt, block_size: [32, 128], quant: fp8_e4m3, padding: tail, slot_dtype: int32}
      - {<<: *prompt, order: scattered}

  # Stale state and races. Every case above also runs twice, with other data and dirt at the same addresses.
  - op: kv_write
    include:
      - {replays: 3, padding: [none, mixed], quant: [none, fp8_e4m3, int8_token]}
      - {early_signal: true, quant: [none, fp8_e4m3]}
      - {repeats: 20, tokens: 4096, padding: mixed, quant: [none, int4_token]}
