# What `--print_config` gives for each command, so that config.yaml can be written without
# Lightning. No run reads its settings from here, and a test keeps it equal to the real defaults.
discover:
  seed_everything: 0
  trainer: &trainer
    accelerator: auto
    strategy: auto
    devices: auto
    num_nodes: 1
    precision: null
    logger: false
    callbacks: null
    fast_dev_run: false
    max_epochs: null
    min_epochs: null
    max_steps: -1
    min_steps: null
    max_time: null
    limit_train_batches: null
    limit_val_batches: null
    limit_test_batches: null
    limit_predict_batches: null
    overfit_batches: 0.0
    val_check_interval: null
    check_val_every_n_epoch: 1
    num_sanity_val_steps: null
    log_every_n_steps: null
    enable_checkpointing: null
    enable_progress_bar: null
    enable_model_summary: null
    accumulate_grad_batches: 1
    gradient_clip_val: null
    gradient_clip_algorithm: null
    deterministic: null
    benchmark: null
    inference_mode: true
    use_distributed_sampler: false
    profiler: null
    detect_anomaly: false
    barebones: false
    plugins: null
    sync_batchnorm: false
    reload_dataloaders_every_n_epochs: 0
    enable_autolog_hparams: true
    model_registry: null
  model:
    class_path: lightning_app.modules.discovery.CategoryDiscoveryModule
    init_args:
      method: default
      k: null
      granularity: normal
      vocabulary: null
      sensitive: false
      labels: null
      into: null
      gcd_split: false
      vision_language: google/siglip2-base-patch16-224
      self_supervised: facebook/dinov2-small
      checkpoint: null
      precision: auto
      seed: 0
      paper:
        features: self-supervised
        clustering: css-k-means
        top_m: 3
        iterations: 50
        linear_assignment: true
        min_size: null
        max_size: null
      write: true
      cache_regions: null
      sample_size: null
      fast: false
  data:
    class_path: lightning_app.datamodules.images.ImageDataModule
    init_args:
      images: null
      batch_size: null
      num_workers: null
  out: runs/discover
  return_predictions: false
  ckpt_path: null
  weights_only: null
tag:
  seed_everything: 0
  trainer: *trainer
  model:
    class_path: lightning_app.modules.tagger.HyperbolicTaggerModule
    init_args:
      vision_language: google/siglip2-base-patch16-224
      backbone: null
      train_backbone: false
      geometry: hyperbolic
      head: grounded
      tree: null
      sensitive: false
      threshold: 0.5
      losses: null
      entailment_weight: 10.0
      learning_rate: 0.001
      rate_decay: 0.6
      warmup_steps: 10
      weight_decay: 0.05
      precision: auto
      write: true
      cache_regions: true
      dimensions: null
      negatives: 256
      partial_labels: false
      keep_best: true
      class_means: true
  data:
    class_path: lightning_app.datamodules.images.ImageDataModule
    init_args:
      images: null
      batch_size: null
      num_workers: null
  out: runs/tag
  return_predictions: false
  ckpt_path: null
  weights_only: null
