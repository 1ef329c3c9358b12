"""All that is special to the built-in network."""
