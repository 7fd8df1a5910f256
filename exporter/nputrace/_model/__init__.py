"""The data model that all packages share. It imports none of them."""
