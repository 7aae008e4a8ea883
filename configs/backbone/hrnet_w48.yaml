backbone: {name: hrnet_w48.ms_in1k, levels: [1, 2, 3, 4], feature_location: ''}
