from .embedding_files import save_embedding as save_embedding
