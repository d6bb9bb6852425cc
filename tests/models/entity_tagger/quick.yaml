encoder: sentence-transformers/all-MiniLM-L6-v2
encoder_layers: 2
hidden: 32
epochs: 10
learning_rate: 0.01
