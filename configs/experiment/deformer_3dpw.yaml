# @package _global_
# Fine-tunes the result of deformer_h36m on 3DPW's training set, for about 5 epochs.
defaults:
  - override /model: checkpoint
  - override /data: pw3d
  - override /task: recovery

output: runs/deformer_3dpw
steps: 900
batch_size: 128
validate_every: 180
workers: 8
model: {checkpoint: runs/deformer_h36m/final.safetensors}
data: {size: 256}
task: {detailed: false}
optimizer: {name: adam, lr: 1.0e-5, weight_decay: 1.0e-4, warmup: 0}
trainer: {gradient_clip_val: 0.1}
