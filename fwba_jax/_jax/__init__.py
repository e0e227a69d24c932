"""What running on JAX needs: devices, threads, random keys and random numbers."""
