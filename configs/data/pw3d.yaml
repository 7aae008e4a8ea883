# 3DPW as it is published: the folder with sequenceFiles and imageFiles.
root: ???
smpl: ???  # the neutral model
regressor: ???  # J_regressor_h36m_correct.npy
size: 224
body:
  _target_: meshgraph.datasets.recovery.training_body.load_body
  smpl: ${data.smpl}
  regressor: ${data.regressor}

train:
  _target_: meshgraph.datasets.MixedBodies
  body: ${data.body}
  size: ${data.size}
  sources:
    pw3d:
      _target_: meshgraph.datasets.Pw3dBodies
      body: ${data.body}
      root: ${data.root}
      split: train

validation:
  _target_: meshgraph.datasets.MixedBodies
  body: ${data.body}
  size: ${data.size}
  sources:
    pw3d:
      _target_: meshgraph.datasets.Pw3dBodies
      body: ${data.body}
      root: ${data.root}
      split: validation

test:
  _target_: meshgraph.datasets.MixedBodies
  body: ${data.body}
  size: ${data.size}
  sources:
    pw3d:
      _target_: meshgraph.datasets.Pw3dBodies
      body: ${data.body}
      root: ${data.root}
      split: test
