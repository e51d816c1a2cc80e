"""CSV files and workbooks as people save them: finding the header, and working out what each cell means."""
