# The factorized MobileNetV2 pose machine.
backbone:
  _target_: meshgraph.models.PoseFrontEnd
  machine:
    _target_: meshgraph.pipelines.detection.load_detector
    source: fast
