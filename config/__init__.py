"""Settings, errors, the policy schema and its sources."""
