_target_: meshgraph.training.tasks.recovery.RecoveryTask
weights: {vertices: 100, regressed: 100, joints: 1000, flat: 100, laplacian: 100}
detailed: true  # also score the mesh after each layer, and the mean pose
trunk: null
