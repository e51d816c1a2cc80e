"""Forecasting many series at once: one recurrent network computes a family's parameters at each step of each."""
