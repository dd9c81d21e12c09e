method: ugac-plus
preset: scan
size: small
seed: 0
steps: 4
minutes: null
swap: false
init: null
data:
  scaling_a: null
  scaling_b: null
  window_a: null
  window_b: null
  plane: null
  pixel_size_um: null
  subject: null
  crop: 32
  batch: 4
  zoom: 0.0
  flip_horizontal: true
  flip_vertical: true
  pair_warp: 0.0
  held_out: 0.05
  slices: 1
generator:
  kind: local
  widths:
  - 8
  - 8
  blocks:
  - 1
  - 1
discriminator:
  kind: patchgan
  width: 4
  norm: none
  antialiased: false
  init: kaiming
flip_views: true
pool: 0
loss:
  mapping: structure
  teacher_steps: 2400
  back_translation_weight: 20.0
  teacher_weight: 5.0
  adversarial_weight: 0.05
  pair_weight: 40.0
  generator_share: 0.5
  corrupted_share: 0.3
  spot_share: 0.01
  gain_jitter: 0.15
  noise: 0.3
optimizer:
  rate: 0.002
  betas:
  - 0.5
  - 0.99
  muon_rate: 0.02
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
