"""What a model is to its users, and what it offers to the rest of flowlab."""
