sweeps:
  - op: moe_dispatch
    impls: [triton, torch, vllm, sglang]
    include:
      - {tokens: [1, 256, 4096, 32768], hidden: 2880, top_k: 4}
      # Checking 32,768 of these takes more memory than an H100 has.
      - {tokens: [1, 256, 4096, 8192], hidden: 7168, top_k: 8}
