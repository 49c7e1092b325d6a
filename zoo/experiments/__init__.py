"""Many runs at once: sweeps and tuning, on local cores or on a Ray cluster."""
