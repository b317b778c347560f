"""A saved model, in the user's own ids."""
