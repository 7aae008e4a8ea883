# @package _global_
# The first step towards the bundled DeFormer: fine-tunes the lifter for its body and its heatmaps.
defaults:
  - override /model: checkpoint

output: runs/body_lifter
steps: 600
batch_size: 1024
model:
  checkpoint: lifter.safetensors
data:
  train:
    _target_: meshgraph.datasets.BodyPoses
  validation: null
optimizer: {lr: 2.0e-3, warmup: 20}
