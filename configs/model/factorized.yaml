_target_: meshgraph.training.starting.factorized
checkpoint: ???
rank: 0.25  # or vbmf
trunk: null
