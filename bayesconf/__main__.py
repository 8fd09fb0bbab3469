"""``python -m bayesconf``."""

from bayesconf.cli import main

if __name__ == "__main__":
    main()
