_target_: meshgraph.training.tasks.recovery.RecoveryTask
weights:  # of the loss's terms
  vertices: 100
  regressed: 100  # the 3D joints that are regressed from the vertices
  joints: 1000  # the 3D joints that are queries
  flat: 100  # 2D keypoints
  laplacian: 100
detailed: true  # also score the mesh after each layer, and the mean pose
trunk: null  # a folder with the trunk's model.safetensors; by default it is downloaded
