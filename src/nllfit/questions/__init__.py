"""Questions to a fitted model: averages, contrasts, tests of terms, rating tables, explanations and totals."""
