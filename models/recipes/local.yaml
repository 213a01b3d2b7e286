# The default for local news: a small multilingual encoder and a lexicon, trained with URLs and texts randomly dropped.
network:
  kind: article
  text: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  pooling: mean
  frozen_layers: 6
  lexicon: true
  head_pace: 10
  max_tokens: 64
training:
  epochs: 1  # A second epoch overfits the training publishers, and lowers the accuracy on others.
  batch_size: 32
  learning_rate: 1.0e-4
  decay: 0.3
  weight_decay: 0.01
  clip: 1
  holdout: 0.05
  freeze_batch_norm: true
articles:
  drop_url: 0.9
  drop_text: 0.5
  balance: 0.75
  label_smoothing: 0.1
  warm_up: 50
