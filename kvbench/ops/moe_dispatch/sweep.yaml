sweeps:
  - op: moe_dispatch
    impls: [triton, torch]
    include:
      - {tokens: &sizes [1, 256, 4096], hidden: 2880, top_k: 4}
      - {tokens: *sizes, hidden: 7168, top_k: 8}
