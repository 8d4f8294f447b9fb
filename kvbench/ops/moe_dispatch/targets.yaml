# For `kvbench targets`: few cases that reach every Triton function, and every branch that depends on the chip.
sweeps:
  - op: moe_dispatch
    matrix: {quant: fp8_group, top_k: 2, tokens: 4096, hidden: 4096}
