"""From examples to tensors and back: sequences, windows, tags, spans and entities."""
