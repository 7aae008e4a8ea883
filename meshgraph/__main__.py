"""``python -m meshgraph``."""

from meshgraph.cli import main

if __name__ == "__main__":
    main()
