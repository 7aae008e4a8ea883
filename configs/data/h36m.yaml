# Human3.6M. The protocol has no validation subjects, so evaluate final.safetensors.
root: ???
keypoints: ${data.root}/data_2d_h36m_gt.npz
cameras: ${data.root}/camera-parameters.json
skeleton: h36m16

train:
  _target_: meshgraph.datasets.load_h36m
  poses: ${data.root}/data_3d_h36m.npz
  keypoints: ${data.keypoints}
  cameras: ${data.cameras}
  skeleton: ${data.skeleton}
  subjects: [S1, S5, S6, S7, S8]

validation: null

test:
  _target_: meshgraph.datasets.load_h36m
  poses: ${data.root}/data_3d_h36m.npz
  keypoints: ${data.keypoints}
  cameras: ${data.cameras}
  skeleton: ${data.skeleton}
  subjects: [S9, S11]
