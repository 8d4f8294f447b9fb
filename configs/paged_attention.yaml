# The listed cases of paged_attention, by kind of fault. Unless a case says otherwise: three ragged requests that
# decode, with 8 query heads on 2 KV heads of 64.
sweeps:
  # Query heads to KV heads. A group as large as the number of KV heads would hide a mix-up.
  - op: paged_attention
    include:
      - {group: [6, 16, 24], seq_len: [40, 1025], head_dim: 16}
      - {heads: 4, group: 7}
      - {heads: 1, group: 71}

  # Pages that no tile divides, pools, and wide indices.
  - op: paged_attention
    include:
      - {block_size: [96, 192], seq_len: 400, values: positions}
      - {layout: [interleaved, halves, cross_layer, mixed]}
      - {strides: [fused, padded], lse: true}
      - {misalign: true}
      - {first_block: 65535, block_size: 1, heads: 1, head_dim: 16}
      - {first_block: 65535, block_size: 256, heads: 1, head_dim: 1, seq_len: 600}
      - {far: [cache, rows], seqs: 4}
      - {seqs: 65537, seq_len: 2, heads: 1, group: 1, head_dim: 8, block_size: 1}

  # Rows, tiles and splits with no key, and bounds that are loose.
  - op: paged_attention
    include:
      - {lengths: holes, seqs: 7, q_len: [null, 3], lse: [false, true]}
      - {lengths: skewed, seqs: 7, seq_len: 1100, lse: [false, true]}
      - {seq_len: 1, spare_len: 5000}
      - {q_len: 8, mixed: true, seqs: 7, spare_q: [0, 40], spare_rows: 3}

  # The window's edge, and causal alignment.
  - op: paged_attention
    include:
      - {values: positions, lengths: equal, seq_len: 32, window: [1, 2, 31, 32, 33], q_len: [null, 4]}
      - {values: positions, seq_len: 1500, window: 1000, q_len: [null, 200], seqs: 2}
      - {values: positions, q_len: [2, 8], quant: [none, fp8_e4m3]}
      - {values: positions, q_len: 70, lengths: equal}

  # Dead memory.
  - op: paged_attention
    matrix: {dead: [nan, wild], window: [null, 21], q_len: [null, 4]}

  # Trees.
  - op: paged_attention
    include:
      - {tree: branching, q_len: [16, 33], window: [null, 3], values: positions}
      - {tree: branching, q_len: 16, alibi: true, lse: true, mixed: true, seqs: 7}

  # Sinks, ALiBi and soft caps, with each other and with splits.
  - op: paged_attention
    include:
      - {sinks: true, lse: true, seq_len: [1, 1025], window: [null, 100]}
      - {sinks: true, softcap: 1}
      - {alibi: true, lse: true, q_len: [null, 8], softcap: [null, 1]}
      - {softcap: 50, values: large}

  # Scales, and fp8 inside the products.
  - op: paged_attention
    include:
      - {quant: fp8_e4m3, lse: true, head_scales: [false, true], seq_len: [70, 1025]}
      - {quant: fp8_e4m3, values: [spike, outlier, rising], seq_len: [129, 4097], seqs: 2}
      - {quant: [uint8_token, int4_token, nvfp4], sinks: true}

  # Extreme scores and values.
  - op: paged_attention
    include:
      - {values: [large, negative, sunken, extremes], dtype: [fp16, bf16]}
      - {values: sunken, seq_len: 1}
      - {values: rising, seq_len: 1025}
      - {dtype: fp32}

  # MLA, and wide values.
  - op: paged_attention
    include:
      - {<<: &latent {heads: 1, k_only: true, head_dim: 576, v_head_dim: 512}, group: [16, 128], lse: true}
      - {<<: *latent, group: 128, q_len: 2, values: positions, seqs: 2}
      - {head_dim: 192, v_head_dim: [128, 320]}

  # Every key of a long request is watched by some head. Requests that share their blocks share that work.
  - op: paged_attention
    include:
      - {<<: &long {values: positions, seq_len: 100003, lengths: equal, heads: 1}, seqs: 1, group: 64}
      - {<<: *long, seqs: 4, group: 8, head_dim: 128, shared_prefix: true}

  # Stale state and races. Every case above also runs twice, with other data at the same addresses.
  - op: paged_attention
    include:
      - {replays: 3, lengths: [ragged, skewed], seq_len: 2000}
      - {early_signal: true}
      - {repeats: 20, seqs: 8, seq_len: 4096, heads: 8, head_dim: 128}
  # Large tiles of a wide K and a narrow V, a mixture that ptxas 12.8 can miscompile.
  - op: paged_attention
    include:
      - {heads: 4, head_dim: 320, v_head_dim: [7, 32], lengths: equal, q_len: 129, block_size: 4}

  # The heaviest key's value is near 0, where its zero cancels its codes.
  - op: paged_attention
    include:
      - {heads: 1, k_only: true, quant: int4_token, values: spike, group: 128, seq_len: 8, scale: 1.51, softcap: 1.0, alibi: true, sinks: true, spare_rows: 5}
