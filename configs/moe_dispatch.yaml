# The listed cases of moe_dispatch, by kind of fault.
sweeps:
  # Picks with no row, and widths that tiles and groups do not divide.
  - op: moe_dispatch
    include:
      - {remote: [some, all], padding_rows: 0, quant: [none, fp8_group]}
      - {hidden: [1152, 2880, 7168], tokens: 3, quant: [none, fp8_group]}
      - {top_k: 22}

  # Scales and codes.
  - op: moe_dispatch
    include:
      - {quant: fp8_group, scales_by_column: true, tokens: 2}
      - {quant: fp8_group, values: [constant, edges, wide]}

  # Strides, overflow and launch limits.
  - op: moe_dispatch
    include:
      - {strided_tensor: x}
      - {misalign: true}
      - {far_tensor: [x, rows]}
      - {tokens: [0, 65537], top_k: 1, hidden: 8}

  # Stale state and races.
  - op: moe_dispatch
    include:
      - {replays: 3}
      - {early_signal: true}
      - {repeats: 20, tokens: 1024, quant: [none, fp8_group]}
