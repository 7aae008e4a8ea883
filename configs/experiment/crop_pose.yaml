# @package _global_
# The crop model: low-rank updates to DINOv2-small, and a small head. It is sized for a GPU.
defaults:
  - override /model: crop_pose
  - override /data: crops
  - override /task: crop_pose

output: runs/crop_pose
steps: 10000
batch_size: 256
validate_every: 2000
time_limit: null  # seconds, by which the rate falls to 0 and the run ends, whatever the step
half: true
optimizer: {name: adam, lr: 1.0e-3, weight_decay: 0.15, warmup: 200}
trainer: {precision: bf16-mixed, gradient_clip_val: 1.0}
