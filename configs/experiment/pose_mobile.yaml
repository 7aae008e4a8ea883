# @package _global_
# The first step towards the preset "fast": the paper's pose machine before it is factorized.
defaults:
  - override /model: pose_machine
  - override /data: coco
  - override /task: detection

output: runs/pose_mobile
steps: 2000
batch_size: 16
validate_every: 500
model:
  net:
    backbone: {train_from: blocks.3}  # the layers at strides 16 and 32
optimizer: {lr: 3.0e-3, trunk_lr: 4.0e-4, weight_decay: 0.1, warmup: 50}
trainer: {precision: bf16-mixed}
