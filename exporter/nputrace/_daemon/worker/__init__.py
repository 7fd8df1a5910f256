"""What runs in a worker process: read one capture, and encode what is new in it."""
