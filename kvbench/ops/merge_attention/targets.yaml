# For `kvbench targets`: few cases that reach every Triton function, and every branch that depends on the chip.
sweeps:
  - op: merge_attention
    matrix: {lse: true}
