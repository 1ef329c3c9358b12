"""The compiled steps of on-line learning."""
