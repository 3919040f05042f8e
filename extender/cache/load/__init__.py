"""Usage samples, learned usage profiles and predicted node load."""
