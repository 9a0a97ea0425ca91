"""Parse CSV files and workbooks."""
