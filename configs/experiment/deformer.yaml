# @package _global_
# The bundled DeFormer: a small decoder on a frozen DINOv2-small, whose features are computed once.
defaults:
  - override /model: deformer
  - override /backbone@model.net: dinov2
  - override /data: bodies
  - override /task: recovery

output: runs/deformer
steps: 2600
batch_size: 16
validate_every: 1300
half: true
cache:
  samples: 9792  # 5.5 GB
  folder: null  # by default inside the output
model:
  net:
    channels: 96
    heads: 3
    feedforward: 192
    dropout: 0.0
    stages: 3
    start: lifted
    lifter:  # from experiment=body_lifter; null gives the bundled lifter
      _target_: meshgraph.pipelines.lifting.load_lifter
      source: runs/body_lifter/final.safetensors
    upsampler: compact
    smoothing: 3
task:
  weights:
    vertices: 0.5
    regressed: 1
    joints: 1
    flat: 1
    laplacian: 0.1
    edges: 1
    anchor: 0.2
    aligned: 3
    heatmaps: 40
    peaks: 1
    depths: 4
optimizer: {lr: 6.0e-3, weight_decay: 0.1, warmup: 50}
