"""The whole-job calls that judge models: `evaluate`, `calibrate` and `benchmark`."""
