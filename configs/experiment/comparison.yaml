# @package _global_
# The paper's Table III on BVH files, with one budget for all: add -m model=mlp,semgcn,sgc,sgat
defaults:
  - override /model: sgat

output: runs/comparison
steps: 4000
batch_size: 128
data:
  train:
    augment: 0.0
task:
  loss: mse
optimizer:
  name: adam
  lr: 3.0e-3
  weight_decay: 0.0
