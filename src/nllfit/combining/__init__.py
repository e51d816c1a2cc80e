"""Models that are made from other models: calibrated, blended and automatic. Each is an ordinary record."""
