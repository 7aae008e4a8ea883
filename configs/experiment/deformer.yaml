# @package _global_
# The bundled DeFormer: a small decoder on a frozen DINOv2-small, whose features are computed once.
defaults:
  - override /model: deformer
  - override /backbone@model.net: dinov2
  - override /data: bodies
  - override /task: recovery

output: runs/deformer
steps: 4000
batch_size: 16
validate_every: 2000
half: true
cache:
  samples: 15360  # 8.6 GB
  folder: null  # by default inside the output
model:
  net:
    channels: 96
    heads: 3
    feedforward: 192
    dropout: 0.0
    stages: 2
    start: lifted
    lifter: {_target_: meshgraph.pipelines.lifting.load_lifter}
    upsampler: compact
    smoothing: 3
task:
  weights: {vertices: 1, regressed: 0.5, joints: 0.5, flat: 1, laplacian: 0.5, edges: 4, anchor: 0.5, heatmaps: 30}
optimizer: {lr: 3.0e-3, weight_decay: 0.1, warmup: 50}
trainer: {precision: bf16-mixed}
