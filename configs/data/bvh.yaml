# Any folder of BVH files. meshgraph.datasets.MocapPoses describes the options.
root: ???
held_out: []
joint_map: null
unit: null

train:
  _target_: meshgraph.datasets.MocapPoses
  root: ${data.root}
  joint_map: ${data.joint_map}
  held_out: ${data.held_out}
  unit: ${data.unit}
  part: train
  augment: 0.3

validation:
  _target_: meshgraph.datasets.MocapPoses
  root: ${data.root}
  joint_map: ${data.joint_map}
  held_out: ${data.held_out}
  unit: ${data.unit}
  part: validation

test:  # meshgraph evaluate uses the whole folder that it is given
  _target_: meshgraph.datasets.MocapPoses
  root: ${data.root}
  joint_map: ${data.joint_map}
  unit: ${data.unit}
  views: 4
  noise: 0.0
  missing: 0
  limbs_only: false
