"""A cluster's truth, in Redis. Whatever must be atomic is a script in `lua/`, and each is safe to replay."""
