# The listed cases of merge_attention, by kind of fault.
sweeps:
  # Sides with no key, and LSEs at their extremes.
  - op: merge_attention
    include:
      - {empty: [one, both], lse: [false, true]}
      - {values: [apart, large, negative, extremes], lse: true, dtype: [fp32, bf16]}

  # Strides, alignment, and an output that is an input.
  - op: merge_attention
    include:
      - {strides: [sliced, transposed], lse: true}
      - {misalign: true}
      - {in_place: true, head_dim: [128, 192], lse: true}

  # 32-bit overflow and launch limits.
  - op: merge_attention
    include:
      - {far_tensor: [out_b, out]}
      - {tokens: [0, 65537], heads: 1, head_dim: 8}

  # Stale state and races.
  - op: merge_attention
    include:
      - {replays: 3}
      - {early_signal: true}
      - {repeats: 20, in_place: true, head_dim: 192, tokens: 1024, lse: [false, true]}
