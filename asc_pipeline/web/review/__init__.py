"""The page on which people listen to segments and label them, and the table that it writes."""
