"""From text to ids and their offsets: characters, words, WordPiece and vocabularies."""
