# `imagetaxa annotate`: writes images and model-labelled tags as training shards.
out: runs/annotate
model:
  class_path: lightning_app.modules.annotator.AnnotatorModule
data:
  class_path: lightning_app.datamodules.images.ImageDataModule
  init_args:
    batch_size: 32
