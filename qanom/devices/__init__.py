"""What backends are made of: calibration, compilation and simulation. It sends no job."""
