"""The run loop that all agents share: budget, evaluation, metrics, checkpoints and signals."""
