# Renders of a folder of BVH files, mixed with the people of a COCO folder, which also gives the
# backgrounds. meshgraph.datasets.MixedBodies describes the options.
mocap: ???
coco: ???
held_out: []
size: 224
body:
  _target_: meshgraph.datasets.recovery.training_body.load_body

train:
  _target_: meshgraph.datasets.MixedBodies
  body: ${data.body}
  size: ${data.size}
  weights: {renders: 2, photos: 1}
  sources:
    renders:
      _target_: meshgraph.datasets.SyntheticBodies
      body: ${data.body}
      mocap: ${data.mocap}
      backgrounds: ${data.coco}
      held_out: ${data.held_out}
      part: train
      vary: true
    photos:
      _target_: meshgraph.datasets.CocoBodies
      images: ${data.coco}
      part: train
      least_height: 0.15

validation:
  _target_: meshgraph.datasets.MixedBodies
  body: ${data.body}
  size: ${data.size}
  most: 160  # people from each source
  sources:
    renders:
      _target_: meshgraph.datasets.SyntheticBodies
      body: ${data.body}
      mocap: ${data.mocap}
      backgrounds: ${data.coco}
      held_out: ${data.held_out}
      part: validation
    photos:
      _target_: meshgraph.datasets.CocoBodies
      images: ${data.coco}
      part: validation
      least_height: 0.333

test:  # meshgraph evaluate uses the whole folders that it is given
  _target_: meshgraph.datasets.MixedBodies
  body: ${data.body}
  size: ${data.size}
  most: 600
  sources:
    renders:
      _target_: meshgraph.datasets.SyntheticBodies
      body: ${data.body}
      mocap: ${data.mocap}
      backgrounds: ${data.coco}
    photos:
      _target_: meshgraph.datasets.CocoBodies
      images: ${data.coco}
      least_height: 0.333
    all_photos:
      _target_: meshgraph.datasets.CocoBodies
      images: ${data.coco}
