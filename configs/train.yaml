# The defaults are the recipe of the bundled lifter: meshgraph train data.root=FOLDER_OF_BVH_FILES
defaults:
  - _self_
  - model: lifter
  - data: bvh
  - task: lifting
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: runs/lifter  # running the same command again resumes from here
seed: 0
steps: 5000
batch_size: 2048  # over all processes
validate_every: 500  # steps; also how often the training state is saved
workers: 0  # processes that make batches
half: false  # whether final.safetensors holds float16

optimizer:
  name: muon  # or adam
  lr: 6.0e-3
  weight_decay: 0.1
  warmup: 100  # steps
  halve_every: null  # steps; without it the rate falls in a straight line to 0

trainer:  # arguments of lightning.Trainer
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: 32-true
  gradient_clip_val: null

hydra:
  output_subdir: null
  run:
    dir: ${output}
  sweep:
    dir: ${output}
    subdir: ${hydra.job.num}
