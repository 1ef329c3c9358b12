"""The interactive companion. Only `app` needs Panel."""
