_target_: meshgraph.training.tasks.lifting.LiftingTask
loss: distance
