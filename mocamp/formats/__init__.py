"""Reading and writing text, tokenizers, data folders and checkpoints, without importing fairseq."""
