# The recipe of the pretrained model, which scripts/train-ads-base runs twice. A detector learns regions from scans and
# their areas, and one member learns from OCR boxes.
network:
  kind: context
  page: mobilenetv4_conv_small.e2400_r224_in1k
  regions: true
  freeze: []
  image_size: 704
  weekday: false
  members: 1
  hidden: 64
  layers: 2
  dropout: 0.1
training:
  epochs: 1
  batch_size: 4
  learning_rate: 1.0e-3
  schedule: cosine
  weight_decay: 0.05
  clip: 5
