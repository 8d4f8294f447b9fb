# The listed cases of moe_combine, by kind of fault.
sweeps:
  # Rows that nobody wrote, a row that is picked twice, and sums that 16 bits cannot hold.
  - op: moe_combine
    include:
      - {remote: [some, all], shared: [false, true]}
      - {repeated: true}
      - {values: lopsided, top_k: 8, dtype: [bf16, fp16]}
      - {shared: true, scale: 2.5, dtype: [bf16, fp16]}
      - {hidden: [1152, 2880, 7168], tokens: 3}

  # Strides, overflow and launch limits.
  - op: moe_combine
    include:
      - {strided_tensor: weights}
      - {misalign: true}
      - {far_tensor: [rows, out]}
      - {tokens: [0, 65537], top_k: 1, hidden: 8}

  # Stale state and races.
  - op: moe_combine
    include:
      - {replays: 3}
      - {early_signal: true}
      - {repeats: 20, tokens: 1024}
