"""From one model to another: conversions, rewrites and compilation."""
