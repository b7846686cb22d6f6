"""Trains, tests and studies agents. Run it with --help, or see the README."""

from flags.main import main

if __name__ == "__main__":
    main()
