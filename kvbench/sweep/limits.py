"""What a run refuses to read or expand. Each limit is checked before the work that it bounds."""

CONFIG_MIB = 1
MODEL_CONFIG_MIB = 32  # a quantised model's lists every layer
EXPANDED_MIB = 4  # a config with its aliases written out
NESTING = 64
CASES = 1_000_000  # before `exclude` and doubles are taken out
EXCLUDES = 1_000_000
LOOKUPS = 50_000_000  # combinations, times the different sets of axes that `include` and `exclude` match them on
IMPLS = 256
STEPS = 1000  # of `kvbench step`: batches, times contexts, times the combinations of --set
