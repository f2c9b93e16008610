#!/usr/bin/env python
"""Score a table with the inversion test: one circuit a pair of rows."""

from qanom.cli.run import protocol_command

main = protocol_command("inversion", __doc__, "shots")

if __name__ == "__main__":
    main()
