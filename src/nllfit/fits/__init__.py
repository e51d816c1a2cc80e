"""What every method is given, the record that it returns, and how a record is applied to rows."""
