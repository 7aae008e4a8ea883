# Fine-tunes any model.
_target_: meshgraph.training.starting.resumed
checkpoint: ???
trunk: null
