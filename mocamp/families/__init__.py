"""The model families. `base.Family` is their interface, `registry` finds them, and `ensemble` decodes with them."""
