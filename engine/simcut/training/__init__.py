"""Training of a Siamese LSTM, and fine-tuning of bi-encoders and cross-encoders."""
