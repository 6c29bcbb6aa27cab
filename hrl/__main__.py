"""`python -m hrl` is the `hrl` command."""

from hrl.cli.main import main

if __name__ == "__main__":
    main()
