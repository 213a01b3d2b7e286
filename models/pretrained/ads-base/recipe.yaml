network:
  kind: context
  page: mobilenetv4_conv_small.e2400_r224_in1k
  regions: true
  text: true
  position: true
  weekday: false
  pretrained: true
  freeze: []
  image_size: 704
  members: 1
  hidden: 64
  layers: 2
  dropout: 0.1
training:
  epochs: 1
  batch_size: 4
  learning_rate: 0.001
  schedule: cosine
  decay: 0.65
  weight_decay: 0.05
  clip: 5.0
  views: 1
  holdout: 0.0
  patience: 3
  freeze_batch_norm: false
  seed: 1
  checkpoint_minutes: 3.0
deepspeed:
  zero_stage: 0
  precision: auto
  offload: none
