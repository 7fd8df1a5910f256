"""From bytes to text, lines, JSON values and tables. Nothing here knows a vendor."""
