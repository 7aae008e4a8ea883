_target_: meshgraph.training.tasks.lifting.LiftingTask
loss: distance  # which is MPJPE itself; or mse
