backbone:
  name: vit_small_patch14_dinov2.lvd142m
  levels: [8, 11]
  frozen: true
  img_size: ${data.size}
