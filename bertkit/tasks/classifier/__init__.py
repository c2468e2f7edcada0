"""Classes, scores and sets of labels for a text or a pair (§4.1)."""
