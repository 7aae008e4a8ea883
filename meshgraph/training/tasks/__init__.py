"""What is particular to training each kind of model: its loss and its scores."""
