backbone: {name: hrnet_w32.ms_in1k, levels: [1, 2, 3, 4], feature_location: ''}
