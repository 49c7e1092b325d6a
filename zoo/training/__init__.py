"""The run loop, which no agent repeats: budget, evaluation, metrics, checkpoints and signals."""
