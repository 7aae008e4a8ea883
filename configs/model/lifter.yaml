_target_: meshgraph.models.Lifter
network: sgat
skeleton: h36m17
encoding: robust
context: [384, 5]  # the width and blocks of the MLP through which nodes see the whole pose
channels: 64
blocks: 2
output_gain: 1.0  # the robust encoding scales the output down itself
