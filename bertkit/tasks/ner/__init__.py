"""Named entities (§5.3)."""
