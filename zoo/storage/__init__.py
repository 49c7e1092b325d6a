"""What zoo stores: arrays plus versioned JSON, never a pickle."""
