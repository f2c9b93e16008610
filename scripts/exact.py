#!/usr/bin/env python
"""Score a table with the noiseless fidelity kernel, which takes no shots."""

from qanom.cli.run import protocol_command

main = protocol_command("exact", __doc__)

if __name__ == "__main__":
    main()
