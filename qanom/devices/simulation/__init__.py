"""The fast simulator: it lowers a Cirq template to arrays, fuses its gates and runs batches."""
