_target_: meshgraph.models.Lifter
network: semgcn
skeleton: h36m16
encoding: person
non_local: true
