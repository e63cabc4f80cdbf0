"""Images as things to search: their tags, and what is in them. `runtimes/` runs them."""
