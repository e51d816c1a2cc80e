"""Forecasting many series at once: a recurrent network draws paths, and backtests correct them."""
