"""From a user's input to a result, with the bundled weights."""
