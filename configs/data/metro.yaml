# METRO's TSV sets: its mixture of five datasets for training, and Human3.6M's protocol 2.
root: ???
smpl: ???  # the neutral model
regressor: ???  # J_regressor_h36m_correct.npy
train_set: Tax-H36m-coco40k-Muco-UP-Mpii/train.yaml
test_set: human3.6m/valid.protocol2.yaml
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
    metro:
      _target_: meshgraph.datasets.MetroBodies
      body: ${data.body}
      description: ${data.root}/${data.train_set}

validation: null  # the protocol has none, and its test set must not choose the weights

test:
  _target_: meshgraph.datasets.MixedBodies
  body: ${data.body}
  size: ${data.size}
  sources:
    metro:
      _target_: meshgraph.datasets.MetroBodies
      body: ${data.body}
      description: ${data.root}/${data.test_set}
