"""File formats. zoo stores arrays plus versioned JSON, and never a pickle."""
