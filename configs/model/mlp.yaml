_target_: meshgraph.models.Lifter
network: mlp
skeleton: h36m16
encoding: person
dropout: 0.5
