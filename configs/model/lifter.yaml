_target_: meshgraph.models.Lifter
network: sgat
skeleton: h36m17
encoding: robust
channels: 160
blocks: 3
output_gain: 1.0  # the robust encoding scales the output down itself
