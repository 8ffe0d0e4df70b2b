"""Text embedding: model loading, tokenization, batching and the vector cache."""
