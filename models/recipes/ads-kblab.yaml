# KBLab's advertisement classifier. Their text tower is KB/bert-base-swedish-cased.
network:
  crop: efficientnet_b2.ra_in1k
  page: efficientnet_b2.ra_in1k
  text: google-bert/bert-base-multilingual-cased
  position: true
  weekday: true
  image_size: 260
  max_tokens: 64
  hidden: 512
  dropout: 0.3
  smoothing: 0.75
training:
  epochs: 3
  batch_size: 16
  learning_rate: 2.0e-5
  decay: 0.65
  holdout: 0.15
