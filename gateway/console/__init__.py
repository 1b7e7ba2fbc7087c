"""The console: static pages that call the JSON endpoints."""
