# @package _global_
# The preset "fast": factorizes the result of pose_mobile, and fine-tunes it.
defaults:
  - override /model: factorized
  - override /data: coco
  - override /task: detection

output: runs/pose_fast
seed: 1
steps: 3000
batch_size: 16
validate_every: 1000
half: true
model: {checkpoint: runs/pose_mobile/final.safetensors}
optimizer: {lr: 2.0e-3, trunk_lr: 3.0e-4, weight_decay: 0.1, warmup: 50}
trainer: {precision: bf16-mixed}
