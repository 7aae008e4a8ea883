# meshgraph evaluate data.root=FOLDER_OF_BVH_FILES [checkpoint=runs/lifter/best.safetensors]
defaults:
  - _self_
  - data: bvh
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

checkpoint: null  # the bundled lifter
report: null  # a .json file for the scores

task:
  _target_: meshgraph.training.lifting.LiftingTask

hydra:
  output_subdir: null
  run:
    dir: .
