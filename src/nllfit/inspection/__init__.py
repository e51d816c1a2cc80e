"""Questions to put to a fitted model: which inputs matter, how the likelihood falls away, what its function may be."""
