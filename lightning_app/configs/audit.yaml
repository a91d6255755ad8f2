# `imagetaxa audit`: duplicates, labels that are probably wrong, and outliers.
out: runs/audit
model:
  class_path: lightning_app.modules.audit.AuditModule
data:
  class_path: lightning_app.datamodules.images.ImageDataModule
