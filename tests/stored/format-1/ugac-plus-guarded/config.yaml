method: ugac-plus
preset: scan
size: small
seed: 0
steps: 4
minutes: null
swap: false
data:
  crop: 32
  batch: 4
  zoom: 0.0
  flip_horizontal: true
  flip_vertical: true
  pair_warp: 0.0
  held_out: 0.05
  slices: 1
  scaling_a: null
  scaling_b: null
generator:
  kind: local
  widths:
  - 4
  - 4
  blocks:
  - 1
  - 1
discriminator:
  kind: patchgan
  width: 2
  norm: instance
  antialiased: false
  init: uniform
turned_view: true
dither: 0.02
gain_doubt: true
contrast: auto
trial_steps: 300
keep_best: true
pool: 0
loss:
  cycle_weight: 20.0
  adversarial_weight: 1.0
  pair_weight: 20.0
  cycle_warmup_steps: 0
  structure_weight: 1.5
  structure_start_step: 100
  structure_burst: 5.0
  discriminator_floor: 0.42
  floor_start_step: 500
  brightness_weight: 0.15
  corrupted_share: 0.7
  noise: 0.03
  mirror_vertical: true
optimizer:
  rate: 0.002
  betas:
  - 0.5
  - 0.99
  muon_rate: 0.03
  weight_decay: 0.0
  warmup_steps: 100
  schedule: cosine
  steady_share: 0.5
  average_share: 0.1
runtime:
  precision: auto
  compile: auto
  capture: true
  tensorboard: false
  checkpoint_seconds: 60.0
