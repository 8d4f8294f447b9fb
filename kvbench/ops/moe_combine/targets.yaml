# For `kvbench targets`: few cases that reach every Triton function, and every branch that depends on the chip.
sweeps:
  - op: moe_combine
    matrix: {shared: true, top_k: 2}
