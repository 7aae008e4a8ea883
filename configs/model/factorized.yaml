# Fine-tunes a pose machine, after putting its stages' convolutions into Tucker form.
_target_: meshgraph.training.starting.factorized
checkpoint: ???
rank: 0.25  # the share of each layer's channels to keep, or vbmf to estimate it
trunk: null  # a folder with a frozen trunk's model.safetensors; by default it is downloaded
