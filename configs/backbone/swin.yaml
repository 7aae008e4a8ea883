backbone:
  name: swin_large_patch4_window7_224.ms_in22k_ft_in1k
  img_size: ${data.size}
top_down: true
