"""Check a long frame, and lay each stratum out as arrays of samples × genes."""
