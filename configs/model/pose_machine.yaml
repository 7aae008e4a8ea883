_target_: meshgraph.training.starting.pretrained
trunk: null  # a folder with the trunk's model.safetensors; by default it is downloaded
net:
  _target_: meshgraph.models.PoseMachine
  backbone:
    name: mobilenetv2_100.ra_in1k
    levels: [2, 3, 4]
    frozen: false
    train_from: null
  channels: 192
  stages: 6
  dropout: 0.0
  size: 384
