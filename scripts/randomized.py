#!/usr/bin/env python
"""Score a table with randomized measurements: one circuit a row and setting."""

from qanom.cli.run import protocol_command

main = protocol_command(
    "randomized", __doc__, "shots", "settings", "design", "estimator", "subset", "gamma"
)

if __name__ == "__main__":
    main()
