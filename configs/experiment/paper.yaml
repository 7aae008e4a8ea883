# @package _global_
# Section IV of Schirmer et al. on Human3.6M: 100 epochs of about 1.56 million poses.
defaults:
  - override /model: sgat
  - override /data: h36m

output: runs/paper
steps: 2437000
batch_size: 64
validate_every: 24370
model:
  encoding: frame
task:
  loss: mse
optimizer:
  name: adam
  lr: 1.0e-3
  weight_decay: 0.0
  warmup: 0
  halve_every: 243700  # the paper gives the factor 0.5 but no interval; this is 10 epochs
