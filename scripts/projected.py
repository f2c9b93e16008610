#!/usr/bin/env python
"""Score a table with the projected kernel: three circuits a row."""

from qanom.cli.run import protocol_command

main = protocol_command("projected", __doc__, "shots", "gamma")

if __name__ == "__main__":
    main()
