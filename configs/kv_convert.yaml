# The conformance suite of kv_convert, by kind of fault. Lengths are ragged unless a case says otherwise.
sweeps:
  # Every dtype in every format, both ways.
  - op: kv_convert
    matrix: {heads: 2, dtype: [uint8, fp16, bf16, fp32], values: bits}
  - op: kv_convert
    matrix:
      heads: 2
      dequantize: [false, true]
      dtype: [fp32, fp16, bf16]
      quant: [int8, fp8_e4m3, fp8_e5m2, fp8_e4m3fnuz, uint8_affine, int8_token, fp8_token, uint8_token, int4_token, nvfp4]

  # Any two block lengths, with tables that fit exactly and tables with entries that must not be followed.
  - op: kv_convert
    matrix: {heads: 1, seq_len: 70, src_block_size: [1, 7, 64], dst_block_size: [5, 16, 128], spare_blocks: [0, 2]}

  # Linear and paged ends, strides, layers and alignment.
  - op: kv_convert
    matrix: {heads: 2, src_layout: [nhd, cross_layer, contiguous, apart], dst_layout: [mixed, cross_layer, contiguous, apart]}
  - op: kv_convert
    include:
      - {heads: 2, src_layout: [interleaved, padded, mixed], dst_layout: [nhd, padded]}
      - {heads: 2, src_layout: cross_layer, dst_layout: cross_layer, src_layer: 0, dst_layer: 2}
      - {heads: 2, src_layout: mixed, dst_layout: mixed, dequantize: [false, true], quant: [uint8_token, nvfp4]}
      - {heads: 2, misalign: true, dst_layout: [hnd, apart], quant: [none, int8]}
      - {odd_strides: true, heads: 1, src_block_size: 1}
      - {heads: 1, head_dim: 64, v_head_dim: 33, src_layout: interleaved, dst_layout: interleaved, src_block_size: 1, dst_block_size: 3}

  # Sizes at and past boundaries, up to rows of 8,192 values.
  - op: kv_convert
    include:
      - {heads: 3, head_dim: [46, 72, 80, 96, 192, 256], dst_layout: [hnd, apart]}
      - {heads: 2, lengths: equal, seq_len: [1, 16, 64, 65]}
      - {heads: 3, head_dim: 1, dtype: fp32}  # stored scales, moved as a cache
      - {heads: 1, head_dim: 33, seq_len: 300, src_block_size: [16, 200], dst_block_size: 256}
      - {heads: [5, 64], seq_len: 5, dst_block_size: 4, src_block_size: 2}
      - {heads: 1, head_dim: 16, seq_len: 3, seqs: [33, 257]}
      - {heads: 1, head_dim: 576, k_only: true, dst_layout: [hnd, apart], quant: [none, fp8_e4m3]}
      - {heads: 2, head_dim: 192, v_head_dim: 128, dequantize: true, quant: [none, int4_token]}

  # Extreme and one-sided values.
  - op: kv_convert
    matrix:
      heads: 2
      seq_len: 4
      head_dim: 96
      quant: [int8_token, fp8_token, uint8_token, int4_token, nvfp4]
      values: [positive, negative, constant, wide, nonfinite, edges]
  - op: kv_convert
    matrix: {heads: 2, seq_len: 4, dtype: fp16, quant: [uint8_token, int4_token], values: [constant, wide]}

  # Quantisation rules: every tie and edge, all 65,536 patterns of each 16-bit dtype, and every code.
  - op: kv_convert
    matrix: {heads: 2, quant: [int8, fp8_e4m3, fp8_e5m2, fp8_e4m3fnuz, uint8_affine], values: edges, dtype: fp32, k_scale: 0.25, v_scale: 3}
  - op: kv_convert
    matrix: {seqs: 2, seq_len: 32, lengths: equal, values: bits, dtype: [fp16, bf16], quant: [int8, fp8_e4m3, fp8_e5m2, fp8_e4m3fnuz, uint8_affine]}
  - op: kv_convert
    matrix: {heads: 2, dequantize: true, values: bits, dtype: fp32, quant: [int8, fp8_e4m3, fp8_e5m2, fp8_e4m3fnuz, uint8_affine]}
  - op: kv_convert
    matrix: {head_scales: true, heads: 3, dequantize: [false, true], quant: fp8_e4m3}

  # Scales for more heads than a tile holds, and rows of all 45 magnitudes, which make some group scales subnormal.
  - op: kv_convert
    include:
      - {heads: 40, head_dim: 16, seqs: 2, seq_len: 3, head_scales: true, quant: fp8_e4m3, dequantize: [false, true]}
      - {heads: 40, head_dim: 16, seqs: 2, seq_len: 3, quant: int4_token, dequantize: [false, true]}
      - {heads: 2, head_dim: 32, seqs: 1, seq_len: 24, values: wide, quant: nvfp4, dequantize: [false, true]}

  # Scales of 1, which invite a short cut.
  - op: kv_convert
    include:
      - {heads: 2, k_scale: 1, v_scale: 1, values: edges, quant: [int8, fp8_e4m3, fp8_e5m2]}
      - {heads: 2, k_scale: 1, quant: fp8_e4m3, dequantize: [false, true]}
      - {heads: 2, v_scale: 1, quant: fp8_e4m3, dequantize: [false, true]}

  # Empty structure.
  - op: kv_convert
    include:
      - {heads: 2, lengths: holes, seqs: 7, dst_layout: [hnd, contiguous], spare_blocks: [0, 1]}
      - {heads: 2, seqs: 0}
      - {heads: 2, seq_len: 0, spare_blocks: [0, 2]}

  # 32-bit overflow.
  - op: kv_convert
    matrix: {heads: 2, far: [src, dst], seqs: 4, seq_len: 5, dtype: [uint8, bf16]}

  # Launch limits.
  - op: kv_convert
    include:
      - {heads: 1, head_dim: 8, src_block_size: 1, dst_block_size: 2, seq_len: 1, seqs: [65535, 65536, 65537]}
      - {heads: 1, head_dim: 8, src_block_size: 1, dst_layout: contiguous, seqs: 1, seq_len: 65537}

  # Engines have a kernel of its own for each family of formats and for MLA, so each meets each kind of fault.
  - op: kv_convert
    include:
      - {heads: 2, far: [src, dst], seqs: 4, seq_len: 5, quant: &families [int8_token, int4_token, nvfp4]}
      - {heads: 1, head_dim: 2, src_block_size: 1, dst_block_size: 1, seq_len: 1, seqs: 65537, quant: [int8_token, int4_token]}
      - {heads: 2, lengths: holes, seqs: 7, seq_len: 5, quant: *families}
      - {heads: 5, head_dim: 270, seq_len: 5, quant: [int8_token, int4_token]}
      - {heads: 5, head_dim: 272, seq_len: 5, quant: nvfp4}
      - {<<: &mla {heads: 1, head_dim: 576, k_only: true}, src_layout: padded, dst_layout: padded, spare_blocks: 2, lengths: holes, seqs: 7}
      - {<<: *mla, far: [src, dst], seqs: 4, seq_len: 5}
      - {<<: *mla, head_dim: 8, src_block_size: 1, dst_block_size: 1, seq_len: 1, seqs: 65537}
      - {heads: 2, dequantize: true, far: [src, dst], seqs: 4, seq_len: 5, quant: [fp8_e4m3, int4_token]}
      - {heads: 2, dequantize: true, lengths: holes, seqs: 7, spare_blocks: 2, quant: [fp8_e4m3, int4_token]}

  # Stale state and races. Every case above also runs twice, with other data and dirt at the same addresses.
  - op: kv_convert
    include:
      - {heads: 2, replays: 3, dst_layout: [hnd, apart], quant: [none, fp8_e4m3]}
      - {heads: 2, early_signal: true, quant: [none, fp8_e4m3]}
      - {repeats: 20, seqs: 32, seq_len: 512, quant: [none, int4_token]}
      - {replays: 1, seqs: 40, seq_len: 500, heads: 3, head_dim: 80, src_block_size: 24, spare_blocks: 2, dequantize: [false, true], quant: [fp8_e4m3fnuz, int4_token, nvfp4]}
