# `imagetaxa tag`. With `test`, it scores the untrained tagger against the images' own tags.
out: runs/tag
model:
  class_path: lightning_app.modules.tagger.HyperbolicTaggerModule
data:
  class_path: lightning_app.datamodules.images.ImageDataModule
