"""Uses of a model's embeddings: similarity search, set vectors and active learning."""
