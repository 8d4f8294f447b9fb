# The listed cases of kv_copy, by kind of fault.
sweeps:
  # Two sizes of block, and single tokens in a cache that is laid out by page.
  - op: kv_copy
    include:
      - {by_slot: true, dst_block_size: [null, 64], order: run, moves: 40}
      - {by_slot: true, layout: hnd, ends: one_pool}

  # A block's stride is not its size.
  - op: kv_copy
    include:
      - {heads: 1, head_dim: 584, dtype: uint8, k_only: true, layout: padded}
      - {layout: [odd_pitch, cross_layer, halves], dst_layout: [null, hnd]}
      - {misalign: true}
      - {far: [src, dst]}

  # The list's length, and sources that are read more than once.
  - op: kv_copy
    include:
      - {moves: 8, counted: [some, wild, zero]}
      - {moves: [0, 65537], layers: 1, block_size: 1, heads: 1, head_dim: 8}
      - {order: fan_out, ends: one_pool, moves: [5, 300], head_dim: 8}

  # The host, stale state and races.
  - op: kv_copy
    include:
      - {ends: [to_host, from_host], counted: [none, some]}
      - {replays: 3, counted: some}
      - {early_signal: true, counted: some}
      - {repeats: 20, ends: one_pool, moves: 300}
