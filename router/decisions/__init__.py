"""The decision log, and what operators do with it: evaluate, tune, replay and find gaps."""
