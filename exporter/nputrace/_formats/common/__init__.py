"""What several vendors' readers share."""
