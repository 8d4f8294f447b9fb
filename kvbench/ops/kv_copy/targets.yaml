# For `kvbench targets`: few cases that reach every Triton function, and every branch that depends on the chip.
sweeps:
  - op: kv_copy
    matrix: {by_slot: true, counted: some}
