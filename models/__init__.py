"""The encoder runtime."""
