# The paper's model: a frozen XLM-R large, convolutions of width 3, 4 and 5, and a dense layer.
network:
  kind: article
  text: FacebookAI/xlm-roberta-large
  pooling: convolutions
  filters: 128
  freeze: [text]
  max_tokens: 64
  dropout: 0.1
training:
  epochs: 10
  batch_size: 64
  learning_rate: 3.0e-4
  decay: 1
  holdout: 0.1
  patience: 3
  freeze_batch_norm: true
articles:
  stop_on: f1
