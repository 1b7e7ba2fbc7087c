"""The query classifier: direct, single or multi."""
