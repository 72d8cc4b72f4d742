"""Judge what two copies left by what they leave one after the other."""
