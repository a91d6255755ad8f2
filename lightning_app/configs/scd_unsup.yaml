# Semantic Category Discovery as published, without labels. Give your images with --data.images.
out: runs/scd_unsup
model:
  class_path: lightning_app.modules.discovery.CategoryDiscoveryModule
  init_args:
    method: paper
    k: null  # estimated; the paper takes the true number of classes
    paper:
      top_m: 3
data:
  class_path: lightning_app.datamodules.images.ImageDataModule
  init_args:
    images: null  # the demo
