# GCD's fine-tuning as published: DINO ViT-B/16 for 200 epochs on one GPU, on all the labels.
# Give it --data.images and --model.labels. It writes runs/gcd_paper/gcd.ckpt.
out: runs/gcd_paper
trainer:
  devices: 1
  max_epochs: 200
model:
  class_path: lightning_app.modules.gcd.GCDModule
  init_args:
    self_supervised: facebook/dino-vitb16
    labels: null  # such as CUB_200_2011:train-labelled
    gcd_split: true
    keep_best: false  # Validation would hold some of the labels out.
data:
  class_path: lightning_app.datamodules.training.TrainingDataModule
  init_args:
    images: null  # such as CUB_200_2011:train
    batch_size: 128
