_target_: meshgraph.training.tasks.detection.DetectionTask
trunk: null  # this and the next two are arguments of meshgraph.detect
size: null
stages: null
