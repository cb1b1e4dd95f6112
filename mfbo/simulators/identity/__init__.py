"""Know a simulator by its content, so that a store never mixes the runs of two."""
