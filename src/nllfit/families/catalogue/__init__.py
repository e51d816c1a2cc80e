"""The families themselves, each a statement of its density, tails, moments and starting values."""
