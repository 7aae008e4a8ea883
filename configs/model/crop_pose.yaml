_target_: meshgraph.training.starting.pretrained
trunk: null  # a folder with the trunk's model.safetensors; by default it is downloaded
net:
  _target_: meshgraph.models.CropPoseNet
  backbone: vit_small_patch14_dinov2.lvd142m
  size: ${data.size}
  levels: [8, 11]
  rank: 48
  channels: 128
  drop_path: 0.2
