"""Persistent ANN index: FAISS generates candidates, the pair kernel rescores them."""
