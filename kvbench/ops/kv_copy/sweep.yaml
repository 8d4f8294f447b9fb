# Llama 3 8B, whose blocks of 16 tokens hold 2 MiB over all layers.
sweeps:
  - op: kv_copy
    impls: [triton, sglang, lmdeploy]
    matrix: &pool {layers: 32, heads: 8, head_dim: 128, moves: [1, 16, 256, 1024], ends: [one_pool, to_host, from_host]}
  # vLLM's batch of copies cannot be captured in a graph, and CUPTI takes minutes to list a large one.
  - op: kv_copy
    impls: [triton, sglang, lmdeploy, vllm]
    matrix: {<<: *pool, moves: 1}
