# @package _global_
# The paper's recipe: 50 epochs of METRO's mixture, of about 476,000 crops, on 8 GPUs.
defaults:
  - override /model: deformer
  - override /backbone@model.net: hrnet_w48
  - override /data: metro
  - override /task: recovery

output: runs/deformer_h36m
steps: 186000
batch_size: 128
validate_every: 3720
workers: 8
data: {size: 256}
optimizer: {name: adam, lr: 1.0e-4, weight_decay: 1.0e-4, warmup: 0, drop_at: 93000}
trainer: {gradient_clip_val: 0.1}
