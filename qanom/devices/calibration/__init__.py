"""Device snapshots, placement and readout calibration."""
