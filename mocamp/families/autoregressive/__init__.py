"""Autoregressive Transformers and BART: beam search, and scoring many sequences through their prefix tree."""
