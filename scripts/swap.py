#!/usr/bin/env python
"""Score a table with the swap test: one circuit a pair of rows."""

from qanom.cli.run import protocol_command

main = protocol_command("swap", __doc__, "shots", "destructive")

if __name__ == "__main__":
    main()
