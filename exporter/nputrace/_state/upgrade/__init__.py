"""All code that exists to open what an earlier release stored.

`migrations` changes the database when it is opened. The other modules handle what SQL cannot
convert, because it takes the captures' bytes, the configuration or the history.

Two kinds of old data need no code. A member that older JSON lacks gets its field's default, and a
cursor of another version is dropped, so its log is read once from the start.
"""
