# @package _global_
# The preset "accurate": stages on a frozen DINOv2-small, whose features are computed once.
defaults:
  - override /model: pose_machine
  - override /data: coco
  - override /task: detection

output: runs/pose_accurate
steps: 2400
batch_size: 16
validate_every: 800
half: true  # final.safetensors holds float16
cache:
  samples: 5120  # 3.8 GB
  folder: null  # by default inside the output
model:
  net:
    backbone: {name: vit_small_patch14_dinov2.lvd142m, levels: [8, 11], frozen: true}
    channels: 96
    dropout: 0.15
data:
  train: {size: 308, person: [110, 420]}
optimizer: {lr: 4.0e-3, weight_decay: 0.1, warmup: 50}
trainer: {precision: bf16-mixed}
