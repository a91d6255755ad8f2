# GCD's contrastive fine-tuning. It writes runs/gcd/gcd.ckpt, for `discover --checkpoint`.
out: runs/gcd
trainer:
  max_epochs: 30  # GCD trains for 200
model:
  class_path: lightning_app.modules.gcd.GCDModule
  init_args:
    labels: null  # a CSV of key,name
    gcd_split: true  # without `labels`, use the true labels of a quarter of the images
    learning_rate: 0.001  # GCD's 0.1 ruins DINOv2's features
    keep_best: null  # with many labels, validate, and keep an epoch only if it beats the start
data:
  class_path: lightning_app.datamodules.training.TrainingDataModule
  init_args:
    images: null  # the demo
    batch_size: 128
