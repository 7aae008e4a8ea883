"""The training loop, which is the same for every task. ``task.Task`` is what it asks of one."""
