# The conformance suite of tree_mask, by kind of fault. Trees are ragged unless a case says otherwise, and the bits of
# `tree` outside a request's own square are random.
sweeps:
  # The mask's meaning. A chain alone would be just causal.
  - op: tree_mask
    matrix: {shape: [branching, chain, star, random], sizes: [equal, ragged], nodes: [6, 40]}

  # Sizes at and past boundaries, and trees across a tile's edge.
  - op: tree_mask
    matrix: {nodes: [1, 2, 31, 32, 33, 64, 65, 129, 256], position: [random, edge, aligned, start], shape: random}
  - op: tree_mask
    include:
      - {nodes: 300, shape: random, requests: 2, heads_per_kv: 1}
      - {kv_lens: 32790 131100 16777300}  # long contexts

  # Tiles, instances and heads.
  - op: tree_mask
    matrix: {nodes: 70, position: edge, insts_q: [1, 2], insts_kv: [1, 2], tile_kv: [32, 48, 72, 128], tile_q: 64}
  - op: tree_mask
    matrix: {nodes: 33, position: edge, heads_per_kv: [1, 3, 8, 12], tile_q: [8, 24, 128], tile_kv: 256}
  - op: tree_mask
    matrix: {nodes: 33, position: edge, heads_per_kv: [5, 128], tile_q: 16, tile_kv: 32, insts_q: 3, insts_kv: 4}

  # Padding and dead memory: unused rows of `tree`, keys after the tree, and a tree cut short by kv_lens.
  - op: tree_mask
    matrix: {nodes: 40, spare_nodes: [0, 30], tail: [exact, longer, shorter], shape: random, requests: 5}

  # Capacity and alignment.
  - op: tree_mask
    include:
      - {capacity: exact}
      - {total_words: true, capacity: [spare, exact, short], requests: [1, 7]}
      - {total_words: true, capacity: short, requests: 200, tile_q: 8, tile_kv: 32, nodes: 3}
      - {misalign: true, position: edge}

  # Empty structure.
  - op: tree_mask
    include:
      - {requests: 0, total_words: [false, true]}
      - {requests: 7, sizes: holes, total_words: [false, true]}

  # Scans and launch limits.
  - op: tree_mask
    matrix: {requests: [64, 129, 257, 4097, 65535, 65536, 65537], nodes: 3, tile_q: 8, tile_kv: 32, insts_q: 1}

  # 32-bit overflow: of a bit's number, and of the offsets.
  - op: tree_mask
    include:
      - {requests: 66000, nodes: 4}
      - {requests: [5, 5000], tail: huge, capacity: short, total_words: true}

  # Stale state and races. Every case above also runs twice, with other data and dirt at the same addresses.
  - op: tree_mask
    include:
      - {replays: 3, requests: [5, 5000], position: edge}
      - {early_signal: true, requests: [5, 5000]}
      - {repeats: 20, requests: [500, 5000], position: edge}
      - {replays: 1, requests: 1100, nodes: 100, sizes: holes, heads_per_kv: [3, 6, 8], tile_q: 48, tile_kv: 96, insts_kv: 2}
      - {replays: 1, requests: [100, 600], nodes: 70, heads_per_kv: [5, 16], position: edge}
