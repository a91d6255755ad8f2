# scd_unsup.yaml with the paper's own models. No index ships for CLIP, so the first run encodes
# WordNet's names.
out: runs/scd_clip_dino
model:
  class_path: lightning_app.modules.discovery.CategoryDiscoveryModule
  init_args:
    method: paper
    vision_language: openai/clip-vit-base-patch16
    self_supervised: facebook/dino-vitb16
    paper:
      top_m: 3
data:
  class_path: lightning_app.datamodules.images.ImageDataModule
