method: ugac
preset: scan
size: small
seed: 0
steps: 4
minutes: null
data:
  crop: 32
  batch: 4
  zoom: 0.0
  flip_horizontal: true
  flip_vertical: true
  held_out: 0.05
generator:
  kind: cascade
  width: 1
  length: 2
  transposed: false
  dropout: 0.05
  least_alpha: 0.001
discriminator:
  width: 1
  norm: batch
turned_view: false
pool: 2
loss:
  cycle_weight: 10.0
  adversarial_weight: 2.0
optimizer:
  rate: 0.001
  betas:
  - 0.5
  - 0.99
  muon_rate: 0.0
  warmup_steps: 100
  average_share: 0.1
runtime:
  precision: auto
  compile: auto
  capture: true
  checkpoint_seconds: 60.0
