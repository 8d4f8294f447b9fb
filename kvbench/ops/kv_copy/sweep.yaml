# Llama 3 8B, whose blocks of 16 tokens hold 2 MiB over all layers.
sweeps:
  - op: kv_copy
    impls: [triton, vllm, sglang, lmdeploy]
    matrix: {layers: 32, heads: 8, head_dim: 128, moves: [1, 16, 256, 1024], ends: [one_pool, to_host, from_host]}
