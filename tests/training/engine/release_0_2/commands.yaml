# The overrides with which `meshgraph train` made each run: those of `all`, and then its own.
all:
  - steps=4
  - validate_every=2
  - half=false
  - optimizer.warmup=1
  - trainer.accelerator=cpu
  - trainer.precision=32-true

lifter:
  - data.root=bvh
  - batch_size=16
  - model.channels=16
  - model.blocks=1
  - model.context=[2,1]

pose_machine:
  - experiment=pose_mobile
  - data.root=photos
  - data.train.size=64
  - batch_size=2
  - task.size=64
  - model.trunk=trunk
  - model.net.backbone.name=test_resnet
  - model.net.backbone.train_from=layer4
  - +model.net.backbone.stem_width=4
  - +model.net.backbone.channels=[4,4,4,4]
  - model.net.channels=8
  - model.net.stages=1

factorized:
  - experiment=pose_fast
  - data.root=photos
  - data.train.size=64
  - batch_size=2
  - task.size=64
  - model.checkpoint=pose_machine/final.safetensors

deformer:
  - experiment=deformer
  - backbone@model.net=resnet50
  - cache=null
  - data.mocap=bvh
  - data.coco=photos
  - data.size=64
  - data.validation.most=2
  - batch_size=2
  # A checkpoint holds its body, so the model and the data get a small one.
  - +small_body._target_=meshgraph.graphs.Body.coarsen
  - +small_body._args_=[${data.body},150]
  - model.net.body=${small_body}
  - data.train.body=${small_body}
  - data.train.sources.renders.body=${small_body}
  - data.validation.body=${small_body}
  - data.validation.sources.renders.body=${small_body}
  - model.trunk=trunk
  - model.net.backbone.name=test_resnet
  - model.net.backbone.levels=[2,3,4]
  - +model.net.backbone.train_from=layer4
  - +model.net.backbone.stem_width=4
  - +model.net.backbone.channels=[4,4,4,4]
  - model.net.lifter.source=lifter/final.safetensors
  - model.net.vertices=50
  - model.net.channels=8
  - model.net.heads=1
  - model.net.layers=1
  - model.net.feedforward=8
  - model.net.stages=0
