_target_: meshgraph.training.tasks.crop_pose.CropPoseTask
trunk: null  # a folder with the trunk's model.safetensors; by default it is downloaded
mirror: true  # whether scoring averages with the mirrored crop
