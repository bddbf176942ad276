"""The demo model, and seeded builders for our own benchmarks."""
