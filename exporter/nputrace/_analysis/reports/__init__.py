"""Lay out results as headings, paragraphs and tables, for printing as text, Markdown or HTML."""
