# The default for ads: one pass of a frozen tower per page, and an ensemble of four small members over all its boxes.
network:
  kind: context
  page: mobilenetv3_large_100.ra_in1k
  image_size: 1024
  members: 4
  hidden: 64
  layers: 2
  dropout: 0.1
training:
  epochs: 8
  views: 4
  batch_size: 1
  learning_rate: 3.0e-3
  decay: 0.62
  weight_decay: 0.05
  clip: 2
  holdout: 0.25
  freeze_batch_norm: true
