# `imagetaxa discover`: the default method.
out: runs/discover
model:
  class_path: lightning_app.modules.discovery.CategoryDiscoveryModule
data:
  class_path: lightning_app.datamodules.images.ImageDataModule
