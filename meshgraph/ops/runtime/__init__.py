"""What every op is built on: registration, backends, memory and the kernels' languages."""
