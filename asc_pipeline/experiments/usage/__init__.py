"""Where a store and its batch directories use a recording."""
