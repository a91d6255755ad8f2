# The paper's recipe: Swin-L trained for 10 epochs on eight GPUs of 80 GB.
# Give it --data.images, --data.val_images and --model.tree.
out: runs/hitag_paper
trainer:
  accelerator: gpu
  devices: 8
  precision: bf16-mixed
  max_epochs: 10
  logger: true
  enable_model_summary: false
  callbacks:
    - class_path: lightning_app.modules.tagger_checkpoints.LastCheckpoint
      init_args:
        every_n_steps: 1000
model:
  class_path: lightning_app.modules.tagger.HyperbolicTaggerModule
  init_args:
    # The paper's text encoder is HyCoCLIP's, a CLIP text tower under a non-commercial licence.
    vision_language: openai/clip-vit-base-patch16
    backbone: timm/swin_large_patch4_window7_224.ms_in22k
    train_backbone: true  # on whole images, resized to 224 x 224
    head: decoder  # as in the authors' code; `attention` is equations 16 and 17 as printed
    tree: null
    losses: [tag, caption, tag_image, caption_image, tag_caption, parent_child]
    # The paper's 10 is relative to one GPU's alignment loss. Here that is summed over all eight.
    entailment_weight: 80
    learning_rate: 1.0e-4
    rate_decay: 0.9  # the paper's "weight decay of 0.9"
    weight_decay: 0.05
    warmup_steps: 3000  # This and the batch size are from the authors' code.
data:
  class_path: lightning_app.datamodules.training.TrainingDataModule
  init_args:
    images: null
    val_images: null
    batch_size: 80  # on each GPU
