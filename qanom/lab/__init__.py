"""The lab: needs, less what is stored, are scheduled as jobs, sent, fetched and read."""
