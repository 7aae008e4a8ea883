root: ???
skeleton: h36m16

train:
  _target_: meshgraph.datasets.load_mpi_inf_3dhp
  root: ${data.root}
  skeleton: ${data.skeleton}
  split: train

validation: null

test:
  _target_: meshgraph.datasets.load_mpi_inf_3dhp
  root: ${data.root}
  skeleton: ${data.skeleton}
  split: test
