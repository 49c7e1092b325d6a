"""Off-policy evaluation: what a candidate would score, from another policy's episodes."""
