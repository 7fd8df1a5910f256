"""Results as headings, paragraphs and tables, which a printer turns into text or HTML."""
