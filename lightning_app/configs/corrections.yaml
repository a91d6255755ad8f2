# Learns from the corrections that the report of `tag` saved. It writes runs/corrections/last.ckpt.
out: runs/corrections
trainer:
  max_epochs: 1
  num_sanity_val_steps: 0
  enable_model_summary: false
  callbacks:
    - class_path: lightning_app.modules.tagger_checkpoints.EpochCheckpoint
model:
  class_path: lightning_app.modules.corrected_tagger.CorrectedTaggerModule
  init_args:
    corrections: null  # the saved file
    tree: null  # as for `tag`
    checkpoint: null  # as for `tag`
data:
  class_path: lightning_app.datamodules.training.TrainingDataModule
  init_args:
    images: null  # the demo
