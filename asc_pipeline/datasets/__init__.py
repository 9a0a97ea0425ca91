"""Data sets from folders, tables and published layouts, and their folds."""
