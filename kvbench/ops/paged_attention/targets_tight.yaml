# Only for each maker's chip with the least shared memory.
sweeps:
  - op: paged_attention
    matrix: {heads: 1, group: 128, head_dim: 576, v_head_dim: 512, k_only: true}
  - op: paged_attention
    matrix: {quant: nvfp4, head_dim: 64, seq_len: 16}
