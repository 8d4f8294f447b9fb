# For `kvbench targets`: few cases that reach every Triton function, and every branch that depends on the chip.
sweeps:
  - op: rope_write
    include:
      - {norm: k, rope_start: 3, rotary: 64, interleaved: true, k_only: true}
      - {norm: q}
