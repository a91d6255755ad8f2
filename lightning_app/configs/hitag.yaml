# HiTag on a frozen SigLIP 2, for any machine. It writes runs/hitag/last.ckpt.
out: runs/hitag
trainer:
  max_epochs: 4
  logger: true  # logs every loss to lightning_logs/
  log_every_n_steps: 10
  num_sanity_val_steps: 0
  enable_model_summary: false
  callbacks:
    - class_path: lightning_app.modules.tagger_checkpoints.LastCheckpoint
      init_args:
        every_n_steps: 500
model:
  class_path: lightning_app.modules.tagger.HyperbolicTaggerModule
  init_args:
    tree: null  # by default, a flat list of the images' own tags
    losses: [tag, caption, tag_image, caption_image, tag_caption, parent_child]
    entailment_weight: 10
data:
  class_path: lightning_app.datamodules.training.TrainingDataModule
  init_args:
    images: null  # the demo
    labels: null  # a CSV of key,name, in place of the images' own labels
    val_images: null
    held_out: 0.1  # without val_images, the share of the images that chooses the best model
    batch_size: 32
