# `imagetaxa annotate`: images to training shards with model-labelled tags.
out: runs/annotate
model:
  class_path: lightning_app.modules.annotator.AnnotatorModule
data:
  class_path: lightning_app.datamodules.images.ImageDataModule
  init_args:
    batch_size: 32
