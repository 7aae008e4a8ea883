_target_: meshgraph.models.Lifter
network: sgat
skeleton: h36m16
encoding: person
gate: true
