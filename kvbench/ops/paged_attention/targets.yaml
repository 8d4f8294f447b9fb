# For `kvbench targets`: few cases that reach every Triton function, and every branch that depends on the chip.
sweeps:
  - op: paged_attention
    include:
      - {quant: uint8_affine, head_dim: 48, seq_len: 1025, q_len: 8, tree: branching, window: 512, softcap: 50, sinks: true, lse: true}
      - {quant: int4_token, head_dim: 64, seq_len: 16}
      - {head_dim: 64, q_len: 32}
      - {quant: fp8_e4m3, head_dim: 64, seqs: 1, seq_len: 512}
