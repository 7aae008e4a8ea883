_target_: meshgraph.training.lifting.LiftingTask
loss: distance
