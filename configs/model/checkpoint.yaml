# Fine-tunes any model. The file name of bundled weights, such as deformer.safetensors, will do too.
_target_: meshgraph.training.starting.resumed
checkpoint: ???
trunk: null  # a folder with a frozen trunk's model.safetensors; by default it is downloaded
