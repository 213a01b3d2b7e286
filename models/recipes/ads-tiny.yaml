# The ads-kblab network with small, randomly initialized towers. For testing an installation: it needs no download and
# trains in seconds.
base: ads-kblab
network:
  crop: test_resnet
  page: test_resnet
  text: tiny-bert
  pretrained: false
  image_size: 64
  scan_size: 600
  hidden: 64
  dropout: 0.1
  smoothing: 0
training:
  epochs: 4
  learning_rate: 2.0e-3
  holdout: 0
