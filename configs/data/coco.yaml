# A folder of photos with a COCO keypoint file. meshgraph.datasets.CocoPeople describes the options.
root: ???
annotations: null  # by default the folder's name with .json added

train:
  _target_: meshgraph.datasets.CocoPeople
  images: ${data.root}
  annotations: ${data.annotations}
  part: train
  size: 256
  person: [100, 340]  # the range of a person's long side in a view, in pixels

validation:
  _target_: meshgraph.datasets.CocoPeople
  images: ${data.root}
  annotations: ${data.annotations}
  part: validation

test:  # meshgraph evaluate uses the whole folder that it is given
  _target_: meshgraph.datasets.CocoPeople
  images: ${data.root}
  annotations: ${data.annotations}
