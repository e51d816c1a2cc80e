"""A penalised likelihood over blocks of rows: its sums, its optimum, and what is known about that.

A method gives it each row's linear predictors η and their Jacobian X. docs/engine.md has the mathematics.
"""
