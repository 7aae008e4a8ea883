backbone: {name: resnet50.a1_in1k, levels: [1, 2, 3, 4]}
