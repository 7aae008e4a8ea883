# meshgraph.models.DeFormer describes the options. These are the paper's.
defaults:
  - /backbone@net: resnet50
  - _self_

_target_: meshgraph.training.starting.pretrained
trunk: null  # a folder with the backbone's model.safetensors; by default it is downloaded
pose_weights: null  # or the checkpoint of a 2D pose network, which the paper found better
net:
  _target_: meshgraph.models.DeFormer
  body: ${data.body}
  size: ${data.size}
  sampling: null  # GraphCMR's mesh_downsampling.npz, for the field's own levels of SMPL
  vertices: 431
  channels: 256
  heads: 8
  layers: 3
  points: 4
  feedforward: 1024
  dropout: 0.1
  global_level: true
  stages: 0
  queries: learned
  start: template
  lifter: null
  self_attention: sparse
  cross_attention: deformable
  upsampler: linear
  smoothing: 10
