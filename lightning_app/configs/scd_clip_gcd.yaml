# scd_partial.yaml with the paper's own models: CLIP, and DINO as gcd_paper.yaml fine-tunes it.
out: runs/scd_clip_gcd
model:
  class_path: lightning_app.modules.discovery.CategoryDiscoveryModule
  init_args:
    method: paper
    vision_language: openai/clip-vit-base-patch16
    self_supervised: facebook/dino-vitb16
    checkpoint: null  # such as runs/gcd_paper/gcd.ckpt; without it, DINO as it is
    labels: null  # such as CUB_200_2011:train-labelled
    gcd_split: true
    paper:
      clustering: css-k-means
      top_m: 3
data:
  class_path: lightning_app.datamodules.images.ImageDataModule
  init_args:
    images: null  # such as CUB_200_2011:train
