sweeps:
  - op: moe_dispatch
    impls: [triton, torch, vllm, sglang]
    include:
      - {tokens: [1, 256, 4096, 32768], hidden: 2880, top_k: 4}
      - {tokens: [1, 256, 4096, 32768], hidden: 7168, top_k: 8}
