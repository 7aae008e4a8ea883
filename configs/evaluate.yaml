# meshgraph evaluate data.root=FOLDER_OF_BVH_FILES [checkpoint=runs/lifter/best.safetensors]
defaults:
  - _self_
  - data: bvh
  - task: lifting
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

checkpoint: null  # the task's bundled weights
report: null  # a .json file for the scores

hydra:
  output_subdir: null
  run:
    dir: .
