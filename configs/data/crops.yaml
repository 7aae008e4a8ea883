# The people of COCO folders, mixed with renders of a folder of BVH files.
# meshgraph.datasets.PersonCrops and meshgraph.datasets.Cutouts describe the options.
root: ???
annotations: null  # by default the folder's name with .json added
more: []  # further COCO folders, of which nothing is held out
feet: null  # a file from scripts/label_feet.py
mocap: ???
held_out: []
size: [224, 168]

train:
  _target_: meshgraph.datasets.PersonCrops
  images: ${data.root}
  annotations: ${data.annotations}
  part: train
  more_images: ${data.more}
  feet: ${data.feet}
  size: ${data.size}
  cutout_share: 0.25
  cutouts:
    _target_: meshgraph.datasets.Cutouts
    mocap: ${data.mocap}
    held_out: ${data.held_out}
    cloth: ${data.root}
    folder: runs/cutouts
    count: 16384
    workers: 0

validation:
  _target_: meshgraph.datasets.PersonCrops
  images: ${data.root}
  annotations: ${data.annotations}
  part: validation

test:  # meshgraph evaluate uses the whole folder that it is given
  _target_: meshgraph.datasets.PersonCrops
  images: ${data.root}
  annotations: ${data.annotations}
