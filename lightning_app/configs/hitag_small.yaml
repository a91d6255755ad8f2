# The paper's recipe at a size for two cores: Swin-T's last block, and a narrow decoder.
# Give it --data.images and --model.tree. It writes runs/hitag_small/last.ckpt.
out: runs/hitag_small
trainer:
  precision: bf16-mixed  # A CPU without bfloat16 uses 32.
  max_epochs: 4
  logger: true
  enable_model_summary: false
  callbacks:
    - class_path: lightning_app.modules.tagger_checkpoints.LastCheckpoint
model:
  class_path: lightning_app.modules.tagger.HyperbolicTaggerModule
  init_args:
    backbone: timm/swin_tiny_patch4_window7_224.ms_in1k
    train_backbone: true
    train_from: layers.3.blocks.1
    head: decoder
    dimensions: 128
    tree: null  # by default, a flat list of the images' own tags
    rate_decay: 0.9
    warmup_steps: 20
data:
  class_path: lightning_app.datamodules.training.TrainingDataModule
  init_args:
    images: null  # the demo
    batch_size: 32
