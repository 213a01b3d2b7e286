# The local-paper network with a small, randomly initialized encoder. For testing an installation: it needs no download
# and trains in seconds.
base: local-paper
network:
  text: tiny-bert
  pretrained: false
  freeze: []
  filters: 32
  max_tokens: 96
training:
  epochs: 4
  batch_size: 32
  learning_rate: 3.0e-3
articles:
  stop_on: loss
