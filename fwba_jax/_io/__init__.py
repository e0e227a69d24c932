"""Reading users' tables and arrays, downloading published data, and writing files atomically."""
