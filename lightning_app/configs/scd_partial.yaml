# Semantic Category Discovery as published, with some labels. Give your images with --data.images.
out: runs/scd_partial
model:
  class_path: lightning_app.modules.discovery.CategoryDiscoveryModule
  init_args:
    method: paper
    k: null  # estimated from the labelled images
    labels: null  # a CSV of key,name
    gcd_split: true  # without `labels`, use the true labels of a quarter of the images
    checkpoint: null  # the paper clusters on features fine-tuned by gcd.yaml
    paper:
      clustering: css-k-means
      top_m: 3
data:
  class_path: lightning_app.datamodules.images.ImageDataModule
  init_args:
    images: null  # the demo
