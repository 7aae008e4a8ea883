# @package _global_
# The pose machine on all of COCO, on a GPU. To factorize it afterwards, run this again with
#   model=factorized model.checkpoint=runs/pose_coco/final.safetensors output=runs/pose_coco_fast
defaults:
  - override /model: pose_machine
  - override /data: coco
  - override /task: detection

output: runs/pose_coco
steps: 120000  # about 50 views of each of COCO's 150,000 labelled people
batch_size: 64
validate_every: 5000
workers: 12
data:
  train: {size: 384, person: [60, 420]}
optimizer: {lr: 2.0e-3, trunk_lr: 3.0e-4, weight_decay: 0.02, warmup: 500}
trainer: {precision: bf16-mixed}
