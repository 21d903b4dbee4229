"""How a value is checked, named, stored and read."""
