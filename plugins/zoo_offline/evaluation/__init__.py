"""Off-policy evaluation: estimates a candidate's return from another policy's episodes."""
